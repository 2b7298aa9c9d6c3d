import pytest

from tests.lending.standbys.support import cluster_of


@pytest.fixture(scope="module")
def cluster():
    with cluster_of(2) as made:
        yield made


@pytest.fixture
def own_cluster():
    """For a test that spoils it."""
    with cluster_of(1) as made:
        yield made


@pytest.fixture
def routed(face, cluster, cleanup):
    def make(primary=cluster.primary, **options):
        return cleanup.enter_context(face.create(primary, **{"size": 2, "standbys": cluster.standbys} | options))

    return make
