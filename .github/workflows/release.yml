name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yml

  wheels:
    uses: ./.github/workflows/wheels.yml

  publish:
    needs: [test, wheels]
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      id-token: write # for trusted publishing
    steps:
      - uses: actions/download-artifact@v8
        with:
          pattern: dist-*
          path: dist
          merge-multiple: true
      - name: The tag must be the version
        run: test -f "dist/pqpool-${GITHUB_REF_NAME#v}.tar.gz"
      - uses: pypa/gh-action-pypi-publish@release/v1
