"""ONNX files and what goes with them: configurations, options, and refusals."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.programs import Ndpipe


def network(*middle, shape=(1, 3, 8, 8), classes=3, opset=17):
    """A convolution from x to a, the nodes from a to b, and a classifier."""
    random = np.random.default_rng(0)
    sizes = {"filter": (4, 3, 3, 3), "matrix": (classes, 4)}
    nodes = [
        helper.make_node("Conv", ["x", "filter"], ["a"]),
        *(middle or [node("Relu")]),
        helper.make_node("GlobalAveragePool", ["b"], ["c"]),
        helper.make_node("Flatten", ["c"], ["d"]),
        helper.make_node("Gemm", ["d", "matrix"], ["y"], transB=1),
    ]
    graph = helper.make_graph(
        nodes,
        "network",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [
            numpy_helper.from_array(random.normal(size=size).astype(np.float32), name)
            for name, size in sizes.items()
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


def node(kind, inputs="a", output="b", **attributes):
    return helper.make_node(kind, list(inputs), [output], "middle", **attributes)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model").mkdir()
    onnx.save(network(), tmp_path / "model/model.onnx")
    return tmp_path / "model/model.onnx"


@pytest.fixture
def ndpipe(tmp_path):
    return Ndpipe(tmp_path / "state")


def names_of(result):
    labels = sorted(result.rows[0]["labels"], key=lambda label: label["index"])
    return [label["name"] for label in labels]


def test_with_nothing_beside_it_imagenet_is_assumed_aloud(ndpipe, path, library):
    onnx.save(network(classes=1000, shape=("n", 3, "h", "w")), path)
    result = ndpipe("model", "inspect", path.parent)
    assert "ImageNet's usual preprocessing" in result.err and "assuming ImageNet's (" in result.err
    facts = result.rows[0]
    assert (facts["model"], facts["input"], facts["resize"]) == (str(path), "224x224x3", "256x256")
    assert names_of(ndpipe("label", library, "--model", path, "--top", 1000))[0] == "tench"


@pytest.mark.parametrize(
    "files",
    [
        {"model.json": {"mean": 0.25, "label_names": list("abc")}, "config.json": "broken"},
        {
            "config.json": {
                "architecture": "mobilenetv3_large_100",
                "label_names": list("abc"),
                "pretrained_cfg": {"input_size": [3, 8, 8], "mean": [0.25] * 3},
            }
        },
        {
            "config.json": {"model_type": "vit", "id2label": dict(enumerate("abc"))},
            "preprocessor_config.json": {"size": 8, "image_mean": [0.25] * 3},
        },
    ],
)
def test_files_beside_it(files, ndpipe, path, library):
    for name, content in files.items():
        path.with_name(name).write_text(json.dumps(content))
    assert ndpipe("model", "inspect", path).rows[0]["mean"] == [0.25] * 3
    result = ndpipe("label", library, "--model", path)
    assert names_of(result) == list("abc") and "assuming" not in result.err


def test_a_catalog_remembers_the_options(ndpipe, path, library):
    path.with_name("a&b=c.txt").write_text("x\ny\nz\n")
    options = ("--mean", "0.50", "--class-names", "a&b=c.txt", "--resize", 12)
    first = ndpipe("label", library, "--model", ".", *options, cwd=path.parent)
    suffix = f"?resize=12&mean=0.5,0.5,0.5&class-names={path.parent}/a&b=c.txt"
    assert first.rows[0]["model"] == f"{path}{suffix}" and names_of(first) == list("xyz")
    again = ndpipe("label", library)
    assert again.rows == first.rows and again.stats["computed"] == 0
    assert ndpipe("label", library, "--model", path, "--mean", 0.4).stats["computed"] == 6
    ndpipe("model", "use", path, "--deviation", 1)
    assert ndpipe("model", "inspect").rows[0]["deviation"] == [1, 1, 1]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffcafé, bar\r\n tabby \r\n\r\ndog",
        "café, bar\rn02123045 tabby, tabby cat\rdog\r",
        '["café, bar", "tabby", "dog"]',
    ],
)
def test_lists_of_names(text, ndpipe, path, library):
    path.with_name("names").write_bytes(text.encode())
    result = ndpipe("label", library, "--model", path, "--class-names", path.with_name("names"))
    assert names_of(result) == ["café, bar", "tabby", "dog"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("names", b"a\nb\n", "names 2 classes, but the classifier has 3"),
        ("names", "a\nb\nc".encode("utf-16"), "not as UTF-16"),
        ("names", b"a\ncaf\xe9\nc", "name 2 is not UTF-8"),
        ("names", b"\n", "names no classes"),
        ("model.json", b'{"means": 1}', "the key 'means'"),
        ("model.json", b'{"input_size": [3, 9, 9]}', "takes pictures of 8x8"),
    ],
)
def test_bad_files_beside_it(name, content, message, ndpipe, path):
    path.with_name("names").write_text("a\nb\nc")
    path.with_name(name).write_bytes(content)
    result = ndpipe("model", "inspect", path, "--class-names", path.with_name("names"), code=1)
    assert message in result.err


def test_bad_options(ndpipe, path, tiny):
    assert "from 0 to 1" in ndpipe("model", "inspect", path, "--mean", "124,116,104", code=2).err
    assert "HEIGHTxWIDTH" in ndpipe("model", "inspect", path, "--resize", "1.5", code=2).err
    assert "only with an ONNX" in ndpipe("model", "inspect", tiny, "--mean", 0, code=2).err


def nested(levels):
    """Bytes, since protobuf's own library refuses to nest so deep."""
    data = b""
    for tag in [0x32, 0x2A, 0x0A] * levels + [0x3A]:
        data = bytes([tag, len(data) & 0x7F | 0x80, len(data) >> 7]) + data
    return data


def vast_constant():
    shape = node("Constant", "", "s", value_ints=[40000, 40000])
    return network(shape, node("ConstantOfShape", "s", "t"), node("Relu"))


REFUSALS = {
    "node 'middle' (Tanh): the operator Tanh is not supported": lambda: network(node("Tanh")),
    "the operator com.example.Relu is": lambda: network(node("Relu", domain="com.example")),
    "(MaxPool): dilation": lambda: network(node("MaxPool", kernel_shape=[2, 2], dilations=[2, 2])),
    "only as part of a GELU": lambda: network(node("Erf")),
    "it needs 'q', which no earlier node gives": lambda: network(node("Add", "aq")),
    "'b' is laid out in a way": lambda: network(node("Transpose", perm=[0, 1, 3, 2])),
    "the batch is fixed at 4": lambda: network(shape=(4, 3, 8, 8)),
    "batch x 3 x height x width": lambda: network(shape=(1, 8, 8, 3)),
    "its opset is 6": lambda: network(opset=6),
    "over the limit of 100,000 nodes": lambda: network(*[node("Relu")] * 100_000),
    "computed on loading are over the limit of 100 MiB": vast_constant,
    "apart from its weights, it is over the limit": lambda: b"\x42\x00" * 2_000_000,
    "nesting is over the limit": lambda: nested(1000),
    "cut short": lambda: network().SerializeToString()[:-100],
    "not an ONNX file": lambda: b"version https://git-lfs.github.com/spec/v1\n",
    "it has no graph": lambda: b"",
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message, ndpipe, path):
    model = REFUSALS[message]()
    path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    result = ndpipe("model", "inspect", path, code=1)
    assert message in result.err and str(path) in result.err


def test_weights_in_another_file(ndpipe, path, library):
    whole = ndpipe("label", library, "--model", path)
    onnx.save(network(), path, save_as_external_data=True, location="data", size_threshold=0)
    data = path.with_name("data")
    assert ndpipe("label", library).rows[0]["labels"] == whole.rows[0]["labels"]
    data.write_bytes(bytes(4) + data.read_bytes()[4:])
    assert ndpipe("label", library).stats["computed"] == 6
    data.write_bytes(data.read_bytes()[:-1])
    assert "past the end of data" in ndpipe("label", library, code=1).err
    data.unlink()
    assert f"{data}: No such file" in ndpipe("label", library, code=1).err


@pytest.mark.parametrize("location", ["../outside", "{folder}/outside", "link"])
def test_weights_elsewhere_are_refused(location, ndpipe, path, tmp_path):
    (tmp_path / "outside").write_bytes(bytes(1000))
    path.with_name("link").symlink_to(tmp_path / "outside")
    model = network()
    tensor = model.graph.initializer[0]
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location.format(folder=tmp_path))
    path.write_bytes(model.SerializeToString())
    assert "not a file beside the model" in ndpipe("model", "inspect", path, code=1).err
