import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax, softmax

import hwnoise as hn
from hwnoise.networks import class_numbers

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

from validation.onnx_fuzzing import campaign, model_of, node, reference, seeds  # noqa: E402

RANDOM = np.random.default_rng(0)


def torch_models():
    torch = pytest.importorskip("torch")
    nn = torch.nn
    torch.manual_seed(0)

    class Written(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(1, 2, 3, padding="same"), nn.BatchNorm2d(2)
            self.head = nn.Sequential(nn.Linear(32, 5, bias=False), nn.Tanh(), nn.Dropout(), nn.Linear(5, 3))

        def forward(self, x):
            x = self.norm(torch.relu(self.conv((x.view(-1, 1, 8, 8) - 0.13) / 0.3)))
            x = nn.functional.max_pool2d(x, 2)
            return torch.log_softmax(self.head(x.view(x.size(0), -1)), 1)

    mlp = [nn.Flatten(), nn.Linear(64, 20), nn.BatchNorm1d(20), nn.ReLU(), nn.Linear(20, 9), nn.Sigmoid()]
    cnn = [nn.Conv2d(2, 4, 3, padding=(1, 2), stride=(1, 2)), nn.BatchNorm2d(4), nn.ReLU(), nn.AvgPool2d(2)]
    cnn += [nn.Conv2d(4, 6, 2, groups=2, dilation=2), nn.Tanh(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 3)]
    models = {
        "mlp": (nn.Sequential(*mlp, nn.BatchNorm1d(9), nn.Linear(9, 3)), (1, 8, 8)),
        "cnn": (nn.Sequential(*cnn), (2, 10, 12)),
        "written": (Written(), (64,)),
    }
    for model, shape in models.values():
        model(3 * torch.randn(50, *shape) + 1)  # gives batch normalization its statistics
        model.eval()
    return torch, models


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("name", ["mlp", "cnn", "written"])
def test_torch_exports_match_onnxruntime(tmp_path, name, dynamo):
    torch, models = torch_models()
    pytest.importorskip("onnxscript")
    (model, shape), path = models[name], tmp_path / "model.onnx"
    x = RANDOM.normal(size=(7, *shape)).astype(np.float32)
    free = {"dynamic_shapes": ({0: "n"},)} if dynamo else {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model, (torch.tensor(x),), path, dynamo=dynamo, verbose=False, **free if name != "mlp" else {}
        )
    net = hn.load_network(path)
    assert len(net.analog) == 2
    assert_allclose(log_softmax(net(x), 1) if name == "written" else net(x), reference(path, x)[0], atol=1e-5)
    assert net(x[:3]).shape == (3, 3)


@pytest.mark.parametrize("name", ["mlp", "cnn"])
def test_a_sequential_is_read_trained_and_exported(tmp_path, name):
    torch, models = torch_models()
    model, shape = models[name]
    x = RANDOM.normal(size=(7, *shape)).astype(np.float32)
    assert_allclose(hn.load_network(model)(x), model(torch.tensor(x)).detach(), atol=1e-5)
    net = hn.train(hn.load_network(model), x, np.arange(7) % 3, hn.Emulator(4).noise, epochs=2, rng=0)
    hn.export_onnx(net, tmp_path / "net.onnx", shape)
    onnx.checker.check_model(tmp_path / "net.onnx", full_check=True)
    assert_allclose(reference(tmp_path / "net.onnx", x)[0], net(x), atol=1e-5)
    net.save(tmp_path / "net.npz")
    for again in map(hn.load_network, (tmp_path / "net.onnx", tmp_path / "net.npz")):
        assert_allclose(again(x), net(x), atol=1e-5)
        assert [layer.range for layer in again.analog.values()] == [layer.range for layer in net.analog.values()]


def test_what_a_sequential_cannot_hold_is_refused_by_name():
    nn = pytest.importorskip("torch").nn

    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    for module in (nn.Mish(), Doubled(2, 2), nn.MaxPool2d(3, 2), nn.Conv2d(1, 1, 3, padding_mode="reflect")):
        with pytest.raises(hn.InputError, match=f"module 1.0, {type(module).__name__}"):
            hn.load_network(nn.Sequential(nn.ReLU(), nn.Sequential(module)))
    shared = nn.ReLU()
    net = hn.load_network(nn.Sequential(nn.Linear(2, 2), shared, nn.Linear(2, 2), shared, nn.Softmax(1)), analog=2)
    assert [type(layer).__name__ for layer in net.layers] == ["Dense", "ReLU", "Dense", "Analog", "ReLU"]


@pytest.mark.parametrize(
    ("classes", "activation", "zipmap"),
    [([0, 1, 2], "relu", True), ([0, 1], "logistic", True), ([-1, 5], "tanh", False), ([*"abc"], "identity", True)],
)
def test_scikit_learn_classifiers_match_onnxruntime(tmp_path, classes, activation, zipmap):
    skl2onnx = pytest.importorskip("skl2onnx")
    from sklearn import neural_network, pipeline, preprocessing

    x, labels = RANDOM.normal(3, 2, (60, 4)).astype(np.float32), np.resize(classes, 60)
    mlp = neural_network.MLPClassifier((6, 5), activation, max_iter=20, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        model = pipeline.make_pipeline(preprocessing.StandardScaler(), mlp).fit(x, labels)
        onnx.save(skl2onnx.to_onnx(model, x[:1], options={"zipmap": zipmap}), tmp_path / "model.onnx")
    found, probabilities = reference(tmp_path / "model.onnx", x)
    net = hn.load_network(tmp_path / "model.onnx")
    assert_allclose(
        softmax(net(x), 1), [[*row.values()] for row in probabilities] if zipmap else probabilities, atol=1e-5
    )
    net.save(tmp_path / "again.onnx")
    assert_array_equal(class_numbers(hn.load_network(tmp_path / "again.onnx"), found), net(x).argmax(axis=1))
    assert len(net.analog) == 2 * (activation != "identity")


@pytest.mark.parametrize("outputs", [1, 3])
def test_scikit_learn_regressors_match_onnxruntime(tmp_path, outputs):
    skl2onnx = pytest.importorskip("skl2onnx")
    from sklearn import neural_network

    x = RANDOM.normal(size=(60, 4)).astype(np.float32)
    with warnings.catch_warnings(action="ignore"):
        model = neural_network.MLPRegressor(max_iter=5, random_state=0).fit(x, x[:, :outputs].squeeze())
        onnx.save(skl2onnx.to_onnx(model, x[:1]), tmp_path / "model.onnx")
    ours = hn.load_network(tmp_path / "model.onnx")(x)
    assert ours.shape == (60, outputs)
    assert_allclose(ours.ravel(), reference(tmp_path / "model.onnx", x)[0].ravel(), atol=1e-5)


@given(st.data())
def test_any_convolution_and_pool_match_onnxruntime(tmp_path_factory, data):
    def pair(low, high):
        return data.draw(st.lists(st.integers(low, high), min_size=2, max_size=2))

    groups, window, rng = data.draw(st.sampled_from([1, 2])), pair(1, 2), np.random.default_rng(0)
    nodes = [
        node("Conv", "x w", "a", group=groups, strides=pair(1, 2), pads=2 * pair(0, 2), dilations=pair(1, 2)),
        node(data.draw(st.sampled_from(["Add", "Sub", "Mul", "Div"])), "a c", "b"),
        node(data.draw(st.sampled_from(["MaxPool", "AveragePool"])), "b", "y", kernel_shape=window, strides=window),
    ]
    c = rng.uniform(1, 2, data.draw(st.sampled_from([(), (4, 1, 1), (1, 4, 1, 1), (1, 1)])))
    model = model_of(nodes, (2, 9, 8), w=rng.normal(size=(4, 2 // groups, *pair(1, 3))), c=c)
    onnx.save(model, path := tmp_path_factory.getbasetemp() / "any.onnx")
    x = rng.normal(size=(3, 2, 9, 8)).astype(np.float32)
    assert_allclose(hn.load_network(path)(x), reference(path, x)[0], atol=1e-5)


def load(tmp_path, model, **options):
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    return hn.load_network(tmp_path / "model.onnx", **options)


def test_the_user_names_the_analog_places(tmp_path):
    kinds = [type(layer).__name__ for layer in load(tmp_path, seeds()[1], analog=["x", "b_node"]).layers]
    assert kinds == ["Classes", "Analog", "Rescale", "Dense", "Analog", "Rescale", "Tanh", "Dense"]
    with pytest.raises(hn.FileError, match=r"'nowhere'.*'d_node'"):
        load(tmp_path, seeds()[1], analog="nowhere")


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ([node("Elu", "x", "a"), node("Loop", "a", "y")], "Elu, Loop"),
        ([node("Relu", "x", "a"), node("Add", "a x", "y")], "branches"),
        ([node("Relu", "x", "y"), node("Tanh", "y", "a")], "outputs are not all at the end"),
        ([node("Softmax", "x", "a"), node("MatMul", "a w", "y")], "MatMul"),
        ([node("Gemm", "x w", "y", transA=1)], "transA"),
        ([node("Relu", "x", "y", leak=0.1)], "leak"),
        ([node("Reshape", "x column", "a"), node("Relu", "a", "y")], "mixes the samples"),
        ([node("Relu", f"x{n or ''}", f"x{n + 1}") for n in range(10_001)], "limit of 10,000 nodes"),
        ([node("Concat", "column " * 33, "a", axis=0), node("Relu", "x", "y")], "only for shapes"),
    ],
)
def test_what_a_network_cannot_hold_is_refused_by_name(tmp_path, nodes, words):
    with pytest.raises(hn.FileError, match=words):
        load(tmp_path, model_of(nodes, (2,), w=np.eye(2), column=[-1, 1]))


def test_a_small_file_cannot_ask_for_much_memory(tmp_path):
    kernel = np.ones((1, 1, 2, 2))
    for settings in ({"dilations": [10**5] * 2}, {"pads": [10**5] * 4}):
        with pytest.raises(hn.FileError, match="over the limit"):
            load(tmp_path, model_of([node("Conv", "x w", "y", **settings)], (1, 4, 4), w=kernel))
    chain = [node("MatMul", f"x{n or ''} w", f"x{n + 1}") for n in range(5000)]
    with pytest.raises(hn.FileError, match="over the limit"):
        load(tmp_path, model_of(chain, (512,), w=np.eye(512)))


@pytest.mark.parametrize("in_a_node", [False, True])
def test_weights_are_read_from_the_models_folder_only(tmp_path, monkeypatch, in_a_node):
    (folder := tmp_path / "model").mkdir()
    for each in (tmp_path, folder):
        (each / "w.bin").write_bytes(np.eye(2, dtype="<f4").tobytes())
    (tmp_path / "here.bin").write_bytes(bytes(16))
    monkeypatch.chdir(tmp_path)

    def pointing_at(location, offset=0):
        tensor = onnx.TensorProto(name="w", dims=[2, 2], data_type=1, data_location=onnx.TensorProto.EXTERNAL)
        for key, value in (("location", location), ("offset", offset)):
            tensor.external_data.add(key=key, value=str(value))
        model = model_of([node("Constant", "", "w", value=tensor)] * in_a_node + [node("MatMul", "x w", "y")], (2,))
        model.graph.initializer.extend([] if in_a_node else [tensor])
        return load(folder, model)

    assert_array_equal(pointing_at("w.bin").layers[0].w, np.eye(2))
    outside = ["../w.bin", "..\\w.bin", tmp_path / "w.bin", "C:w.bin", "a/../../w.bin"]
    try:
        (folder / "link.bin").symlink_to(tmp_path / "w.bin")
        outside.append("link.bin")
    except OSError:
        pass  # Windows allows links to administrators only
    for location in outside:
        with pytest.raises(hn.FileError, match="outside its folder"):
            pointing_at(location)
    with pytest.raises(hn.FileError, match="missing"):
        pointing_at("here.bin")
    with pytest.raises(hn.FileError, match="cut short"):
        pointing_at("w.bin", 4)


def test_pickles_are_never_opened(tmp_path):
    with pytest.raises(hn.FileError, match="pickle"):
        hn.load_network(tmp_path / "model.pt")


def test_damaged_files_are_refused_or_read_as_onnxruntime_reads_them(tmp_path):
    counts = campaign(1000, tmp_path)
    assert min(counts["refused"], counts["read, and equal to onnxruntime"]) > 200
