"""Here `server` has an archive in `folder`."""

import pytest


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "archive"


@pytest.fixture
async def server(request, start_server, folder):
    marker = request.node.get_closest_marker("settings")
    return await start_server(archive=str(folder), **(marker.kwargs if marker else {}))
