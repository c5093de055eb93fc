"""Stores on S3 and behind a web server, both real servers on loopback."""

import logging
import re
import threading
import traceback
from base64 import b64encode
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import dask.array as da
import fsspec
import numpy as np
import pytest
import xarray as xr
from moto.server import ThreadedMotoServer
from numpy.testing import assert_allclose, assert_array_equal

from dasksdr import SIR, datasets, load, open_zarr, to_zarr

X, Y, _ = datasets.make_example1(500)
SECRET = "hunter2hunter2"


@pytest.fixture(scope="module")
def options():
    """With an endpoint, a region and keys, a client has nothing to look up elsewhere."""
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    yield {
        "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "key": "dummy-key",
        "secret": SECRET,
        "client_kwargs": {"region_name": "us-east-1"},
    }
    server.stop()


@pytest.fixture
def s3(options):
    """The instance that fsspec shares with everyone who passes these options."""
    return fsspec.filesystem("s3", **options)


@pytest.fixture
def bucket(s3):
    name = uuid4().hex
    s3.call_s3("create_bucket", Bucket=name)
    return name


def contents(s3, bucket):
    listed = s3.call_s3("list_objects_v2", Bucket=bucket).get("Contents", [])
    return {entry["Key"]: entry["ETag"] for entry in listed}


def assert_holds(url, features, options=None):
    assert_array_equal(open_zarr(url, storage_options=options)[0], features)


def test_write_overwrite_fit_save_and_load_on_a_cluster(s3, bucket, options, client):
    table, saved = f"s3://{bucket}/table.zarr", f"s3://{bucket}/model.zarr"
    to_zarr(X[:100], Y[:100], table, storage_options=options)
    keys = contents(s3, bucket).keys()
    to_zarr(da.from_array(X, (200, -1)), Y, table, overwrite=True, storage_options=options)
    assert contents(s3, bucket).keys() == keys
    model = SIR(1).fit(*open_zarr(table, storage_options=options))
    assert_allclose(model.components_, SIR(1).fit(X, Y).components_)
    model.save(saved, storage_options=options)
    assert_array_equal(load(saved, storage_options=options).transform(X), model.transform(X))
    for content in s3.cat([f"{bucket}/{key}" for key in contents(s3, bucket)]).values():
        assert SECRET.encode() not in content and b"dummy-key" not in content


@pytest.mark.parametrize("name", ["", "run[1].zarr", "run*", "run"])
def test_an_overwrite_touches_no_other_path(s3, bucket, options, name):
    url = f"s3://{bucket}/{name}"
    to_zarr(X, Y, url, storage_options=options)
    s3.pipe_file(f"{bucket}/run1.zarr/X/c/0/0", b"theirs")
    s3.pipe_file(f"{bucket}/Xtra", b"theirs")
    before, buckets = contents(s3, bucket), s3.ls("", refresh=True)
    s3.pipe_file(f"{url.rstrip('/')}/.new-{uuid4().hex}/X/c/0/0", b"left by a killed overwrite")
    to_zarr(X + 1, Y, url, overwrite=True, storage_options=options)
    assert_holds(url, X + 1, options)
    after = contents(s3, bucket)
    assert after.keys() == before.keys() and s3.ls("", refresh=True) == buckets
    assert all(after[key] == before[key] for key in ("run1.zarr/X/c/0/0", "Xtra"))


def test_cached_listings_hide_neither_a_store_nor_a_lost_chunk(s3, bucket, options):
    url, other = f"s3://{bucket}/table.zarr", {**options, "skip_instance_cache": True}
    s3.pipe_file(f"{bucket}/raw.csv", b"a,b")
    s3.ls(bucket)
    to_zarr(X, Y, url, storage_options=other)
    features, y = open_zarr(url, storage_options=options)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        to_zarr(X, Y, url, storage_options=options)
    assert_array_equal(xr.open_zarr(url, storage_options=options).X, X)
    s3.find(bucket)
    s3.call_s3("delete_object", Bucket=bucket, Key="table.zarr/X/c/0/0")
    with pytest.raises(OSError, match="X/c/0/0 is missing"):
        SIR(1, missing="drop").fit(features, y)


def test_a_folder_made_in_a_console_is_free(s3, bucket, options):
    s3.call_s3("put_object", Bucket=bucket, Key="folder/")
    with pytest.raises(FileNotFoundError, match="no store at"):
        open_zarr(f"s3://{bucket}/folder", storage_options=options)
    to_zarr(X, Y, f"s3://{bucket}/folder/", storage_options=options)
    assert_holds(f"s3://{bucket}/folder", X, options)


def test_a_key_that_the_client_refuses_is_not_shown(bucket, options):
    with pytest.raises(OSError) as caught:
        open_zarr(f"s3://{bucket}/x", storage_options={**options, "token": f"{SECRET}\n"})
    assert SECRET not in everything_about(caught.value)


def test_keys_put_in_the_url_by_mistake_are_not_shown(options):
    url = "s3://AKIA123:abc123/def456@bucket/x"
    with pytest.raises(OSError) as caught:
        open_zarr(url, storage_options=options)
    assert not re.search("AKIA123|abc123|def456", everything_about(caught.value))


class Site(SimpleHTTPRequestHandler):
    """Files for those who have the password or the token."""

    def send_head(self):
        login = f"Basic {b64encode(f'me:{SECRET}'.encode()).decode()}"
        if self.headers["Authorization"] != login and not self.path.endswith(f"?sig={SECRET}"):
            return self.send_error(401)
        return self.send_error(503) if self.server.down else super().send_head()

    def list_directory(self, path):
        return super().list_directory(path) if self.server.lists else self.send_error(403)

    def log_message(self, *_):
        pass


@pytest.fixture
def site(tmp_path):
    to_zarr(X, Y, tmp_path / "table.zarr")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Site, directory=tmp_path)) as server:
        server.lists = server.down = False
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["http://me:{secret}@{host}/{name}", "http://{host}/{name}?sig={secret}"])
def address(request, site):
    return partial(request.param.format, host=f"127.0.0.1:{site.server_port}", secret=SECRET)


@pytest.mark.parametrize("lists", [False, True])
def test_fit_and_load_over_http(site, address, tmp_path, lists):
    site.lists = lists
    model = SIR(1).fit(*open_zarr(address(name="table.zarr")))
    assert_allclose(model.components_, SIR(1).fit(X, Y).components_)
    model.save(tmp_path / "model.zarr")
    assert_array_equal(load(address(name="model.zarr")).components_, model.components_)


def test_http_through_a_cache(address, tmp_path):
    options = {"simplecache": {"cache_storage": str(tmp_path / "cache")}}
    assert_holds("simplecache::" + address(name="table.zarr"), X, options)


def everything_about(error):
    chain = [error]
    while earlier := chain[-1].__cause__ or chain[-1].__context__:
        chain.append(earlier)
    return "".join([*traceback.format_exception(error), *map(repr, chain)])


def test_no_error_or_log_shows_the_password(site, address, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    url, shown = address(name="table.zarr"), []

    def fails(kind, message, function, *args):
        with pytest.raises(kind, match=message) as caught:
            function(*args)
        shown.append(everything_about(caught.value))

    features, y = open_zarr(url)
    fails(FileNotFoundError, "no store at http://127.0.0.1", open_zarr, address(name="typo"))
    fails(ValueError, "not a dasksdr model store", load, url)
    fails(OSError, "401", open_zarr, address(name="table.zarr", secret=SECRET * 2))
    fails(OSError, "127.0.0.1", to_zarr, X, Y, address(name="new.zarr"))
    (tmp_path / "table.zarr/X/c/0/0").unlink()
    fails(OSError, "X/c/0/0 is missing", SIR(missing="drop").fit, features, y)
    site.down = True
    fails(OSError, "503", np.asarray, y)
    text = "".join([*shown, caplog.text, repr(features), repr(dict(features.data.dask))])
    assert SECRET not in text and b64encode(f"me:{SECRET}".encode()).decode() not in text
