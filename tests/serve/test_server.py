import pytest

from mmr_dist.core.errors import InputError
from mmr_dist.serve.server import check_access, create_listener


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2", "::1", "localhost"])
def test_loopback_needs_no_token(host):
    assert check_access(host, None, no_token=False) is None


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "0", "192.0.2.1", "localhost.example"])
def test_non_loopback_host_requires_token_or_flag(host):
    with pytest.raises(InputError, match="needs a token"):
        check_access(host, None, no_token=False)
    check_access(host, "sesame", no_token=False)
    check_access(host, None, no_token=True)


@pytest.mark.parametrize(("token", "no_token"), [("", False), (" ", False), ("é", False), ("sesame", True)])
def test_invalid_token_is_rejected(token, no_token):
    with pytest.raises(InputError, match="token"):
        check_access("127.0.0.1", token, no_token)


def test_port_in_use_raises_input_error():
    with create_listener("127.0.0.1", 0) as taken, pytest.raises(InputError, match=r"already in use\. Choose another"):
        create_listener(*taken.getsockname())
