name: test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  lint:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: make lint docs

  linux:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.10", postgres: 14 }
          - { python: "3.11", postgres: 15 }
          - { python: "3.12", postgres: 16 }
          - { python: "3.13", postgres: 17 }
          - { python: "3.14", postgres: 18 }
          - { python: "3.14t", postgres: 18 }
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - name: Install the server from PostgreSQL's own repository
        run: |
          sudo /usr/share/postgresql-common/pgdg/apt.postgresql.org.sh -y
          sudo apt-get install -y postgresql-${{ matrix.postgres }}
      - run: make check
        env:
          PQPOOL_PG_BINDIR: /usr/lib/postgresql/${{ matrix.postgres }}/bin

  more:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: macos-15, target: check }
          - { os: ubuntu-24.04, target: matrix LIBPQ=18 }
          - { os: ubuntu-24.04, target: compliance }
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - run: make ${{ matrix.target }}
