import pytest

import opwire


@pytest.fixture
def requests(url, monkeypatch):
    """Connects, and lists the paths of the requests that compute."""
    paths = []
    with opwire.connect(url) as client:
        send = client._transport.send

        def counted(route, *rest):
            paths.append(route.path)
            return send(route, *rest)

        monkeypatch.setattr(client._transport, "send", counted)
        yield paths
