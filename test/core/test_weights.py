import functools
import hashlib
import http.server
import os
import sys
import threading
import types

import numpy as np
import pytest
import tiny
import torch
from safetensors.torch import save_file

from pvrcnn_core.postprocessing.pose_errors import PoseErrorModel
from pvrcnn_core.weights import native, sources
from pvrcnn_core.weights.pickles import read_checkpoint


@pytest.fixture
def model_path(tmp_path):
    native.save_model(
        native.Model(tiny.network(tiny.ROBOT), {"Car": PoseErrorModel(up=(1, 2))}), tmp_path / "model.safetensors"
    )
    return tmp_path / "model.safetensors"


def test_saved_model_keeps_tensors_configuration_and_errors(model_path):
    model = sources.load_model(str(model_path))
    assert (model.network.config, model.errors) == (tiny.ROBOT, {"Car": PoseErrorModel(up=(1, 2))})
    torch.testing.assert_close(model.network.state_dict(), tiny.network(tiny.ROBOT).state_dict())


def test_bundled_model_is_under_8_mb_and_has_error_models():
    assert sources.BUNDLED.stat().st_size < 8e6
    assert "Car" in sources.load_model("bundled").errors


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "truncated"),
        (b"\n<!DOCTYPE html><html>404</html>", "HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS"),
        (b"some words", "checkpoint"),
    ],
)
def test_file_that_is_not_weights_raises_error_naming_its_type(tmp_path, content, message):
    (tmp_path / "model.pth").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        sources.load_model(str(tmp_path / "model.pth"))


def test_truncated_file_raises_error(model_path, checkpoint, tmp_path):
    for path in (model_path, checkpoint(), checkpoint("mmdet3d")):
        (tmp_path / "truncated.pth").write_bytes(path.read_bytes()[:-5000])
        with pytest.raises(ValueError, match="is truncated"):
            sources.load_model(str(tmp_path / "truncated.pth"))


def test_other_architecture_or_missing_file_raises_error(tmp_path):
    torch.save(torch.nn.Linear(2, 2).state_dict(), tmp_path / "a.pth")
    save_file({"weight": torch.zeros(2)}, tmp_path / "b.safetensors")
    for name, message in (("a.pth", "not a PV-RCNN"), ("b.safetensors", "another model"), ("c.pth", "neither a file")):
        with pytest.raises((ValueError, FileNotFoundError), match=message):
            sources.load_model(str(tmp_path / name))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("roi_head.cls_layers.7.bias", None, "missing tensor"),
        ("roi_head.iou_layers.0.weight", torch.zeros(1), "unexpected tensor"),
        ("dense_head.conv_cls.bias", torch.zeros(2), r"shape \(2,\), not \(18,\)"),
        ("dense_head.conv_cls.bias", torch.full((18,), torch.nan), "not finite"),
    ],
)
def test_wrong_tensor_raises_error_naming_it(checkpoint, tmp_path, name, value, message):
    state = read_checkpoint(checkpoint())["model_state"] | {name: value}
    torch.save({"model_state": state}, tmp_path / "model.pth")
    with pytest.raises(ValueError, match=message) as error:
        sources.load_model(str(tmp_path / "model.pth"))
    assert name in str(error.value)


@pytest.mark.parametrize("zipped", [False, True])
def test_pickle_with_a_call_runs_no_code(tmp_path, zipped):
    class Call:
        def __init__(self, *call):
            self.call = call

        def __reduce__(self):
            return self.call

    marker = tmp_path / "ran"
    for call, message in (
        (Call(os.mkdir, (str(marker),)), "would run"),
        (Call(np.savetxt, (str(marker), [1])), "not a PV-RCNN"),
    ):
        torch.save({"model_state": call}, tmp_path / "model.pth", _use_new_zipfile_serialization=zipped)
        with pytest.raises(ValueError, match=message):
            sources.load_model(str(tmp_path / "model.pth"))
        assert not marker.exists()


def test_checkpoint_with_mmengine_metadata_loads(checkpoint, tmp_path, monkeypatch):
    module = types.ModuleType("mmengine")
    module.HistoryBuffer = type("HistoryBuffer", (), {"__module__": "mmengine"})
    history = module.HistoryBuffer()
    history.log, history.method = np.arange(3.0), functools.partial(max, np.float64(1))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "mmengine", module)
        torch.save(
            read_checkpoint(checkpoint("mmdet3d")) | {"message_hub": {"loss": history}},
            tmp_path / "model.pth",
        )
    assert sources.load_model(str(tmp_path / "model.pth")).network.config.strict_range


def test_kitti_name_downloads_verifies_and_caches_the_file(model_path, tmp_path, monkeypatch):
    content = model_path.read_bytes()
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[:1000] if len(requests) == 1 else content)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(
            sources,
            "KITTI_URL",
            f"http://127.0.0.1:{server.server_port}/m-{hashlib.sha256(content).hexdigest()[:8]}.pth",
        )
        with pytest.raises(OSError, match="truncated"):
            sources.load_model("kitti")
        assert not list((tmp_path / "cache/pvrcnn").iterdir())
        assert sources.load_model("kitti").network.config == sources.load_model("kitti").network.config == tiny.ROBOT
        server.shutdown()
    assert len(requests) == 2


def test_open_name_loads_the_packaged_file(model_path, monkeypatch):
    assert sources.BUNDLED.with_name("open.safetensors") == sources.OPEN
    monkeypatch.setattr(sources, "OPEN", model_path)
    assert sources.load_model("open").network.config == tiny.ROBOT
