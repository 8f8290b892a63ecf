import functools
import hashlib
import http.server
import pickle
import threading
import zipfile

import numpy as np
import pytest

from diffnat_jax import UserError
from diffnat_jax.weights import torch_files
from diffnat_jax.weights.published import FILES, Published, WeightsUnavailable

SHA = hashlib.sha256(b"weights").hexdigest()


@pytest.fixture
def host(tmp_path, monkeypatch):
    (tmp_path / "net.pth").write_bytes(b"weights")
    monkeypatch.setenv("DIFFNAT_WEIGHTS", str(tmp_path / "kept"))
    monkeypatch.setenv("DIFFNAT_OFFLINE", "0")
    monkeypatch.setenv("no_proxy", "*")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_downloads_once(host, tmp_path):
    file = Published(f"{host}/net.pth", SHA)
    assert file.fetch() == (tmp_path / "kept" / "net.pth", SHA)
    (tmp_path / "net.pth").unlink()
    assert file.fetch()[0].read_bytes() == b"weights"


def test_a_wrong_download_is_not_kept(host, tmp_path):
    with pytest.raises(WeightsUnavailable, match="not the published file"):
        Published(f"{host}/net.pth", "0123").fetch()
    assert not list((tmp_path / "kept").iterdir())


def test_an_archive_without_a_checksum_is_not_kept_cut_short(host, tmp_path):
    np.savez(tmp_path / "net.npz", x=np.arange(99))
    whole, file = (tmp_path / "net.npz").read_bytes(), Published(f"{host}/net.npz", "")
    (tmp_path / "net.npz").write_bytes(whole[:-30])
    with pytest.raises(WeightsUnavailable, match="cut short"):
        file.fetch()
    file.local_path.write_bytes(whole[:-30])  # as an earlier version left it
    (tmp_path / "net.npz").write_bytes(whole)
    assert file.tensors()[0]["x"].sum() == 4851
    assert {len(file.sha256) for name, file in FILES.items() if name != "musiq"} == {64}


def test_a_missing_file_names_its_url_and_its_place_where_a_substitute_is_refused(host):
    file = Published(f"{host}/other.pth", SHA)
    with pytest.raises(WeightsUnavailable, match=f"{file.url}.*{file.local_path}"):
        file.fetch()
    file.local_path.write_bytes(b"other weights")
    with pytest.raises(UserError, match="not the published file"):
        file.fetch()


@pytest.mark.parametrize("zipped", [False, True])
def test_a_pickle_can_build_nothing_but_tensors(tmp_path, zipped):
    path, content = tmp_path / "net.pth", pickle.dumps(functools.partial(print))
    path.write_bytes(content)
    if zipped:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("net/data.pkl", content)
    with pytest.raises(UserError, match=r"functools\.partial, which is not a tensor"):
        torch_files.read(path)
