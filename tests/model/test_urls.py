import pytest

import amr
from amr.model.urls import inside, scrubbed, shown


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("sftp://ann:pass@host:22/in@1.txt", "sftp://host:22/in@1.txt"),
        ("ftp://ann:p/s#?@s@host/a", "ftp://host/a"),
        ("https://token@host/a;jsessionid=1?sig=2#3", "https://host/a"),
        ("HTTP://[::1]:80/a?sig=1::2", "HTTP://[::1]:80/a"),
        ("http://host:80/a@b?mail=c@d", "http://host:80/a@b"),
        (
            "zip://a?.txt::simplecache::https://u:p@host/z?sig=1",
            "zip://a?.txt::simplecache::https://host/z",
        ),
        ("abfs://c@account.net/day?/a?sv=1&sig=2", "abfs://c@account.net/day?/a"),
        ("s3://bucket/12:30/a@b", "s3://bucket/12:30/a@b"),
        ("logs/a@b?c=d", "logs/a@b?c=d"),
    ],
)
def test_what_is_shown(url, expected):
    assert shown(url) == expected


def test_a_message_loses_the_secrets_of_its_url_and_of_any_other():
    message = "bad port 'pa%20ss', from url='https://cdn/b?sig=other'"
    assert scrubbed(message, "http://u:pa ss@host/a") == "bad port '***', from url='https://cdn/b'"


def test_a_name_goes_into_the_link_that_has_the_path():
    assert inside("out/", "a") == "out/a"
    assert inside("abfs://c@account/out?sig=1", "a") == "abfs://c@account/out/a?sig=1"


def test_a_union_does_not_show_its_inputs():
    assert repr(amr.union(users="http://TOKEN@127.0.0.1/a")) == "union(users=...)"
