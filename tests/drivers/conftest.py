import pytest
from support import run_tiny


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """The output folder of a tiny campaign on one rank. Tests must not change it."""
    folders = {}

    def folder(campaign):
        if campaign not in folders:
            folders[campaign] = tmp_path_factory.mktemp(campaign) / "out"
            run_tiny(campaign, folders[campaign])
        return folders[campaign]

    return folder
