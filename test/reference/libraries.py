"""What PyTorch, Transformers and scikit-learn give for the tests in test/libraries.

Run it to rewrite libraries.terms. It downloads ResNet-50 and SmolLM2-135M.
"""

import json
from pathlib import Path

import numpy as np
import sklearn
import torch
import transformers
from sklearn import cluster, datasets, decomposition, linear_model, naive_bayes, neighbors
from sklearn.preprocessing import StandardScaler
from torch.nn import functional as F

random = np.random.default_rng(0)


def normal(*shape, scale=1.0):
    return (scale * random.standard_normal(shape)).round(2)


def dense(inputs, outputs):
    return {"kernel": normal(inputs, outputs, scale=inputs**-0.5), "bias": normal(outputs) / 10}


def norm(size):
    return {"gamma": 1 + normal(size) / 10, "beta": normal(size) / 10}


def apply_dense(layer, x):
    return x @ layer["kernel"] + layer["bias"]


def train(forward, initial, x, labels, optimizer):
    """Ten steps on one batch, in f64."""
    layers = {
        name: {key: torch.tensor(value, requires_grad=True) for key, value in layer.items()}
        for name, layer in initial.items()
    }
    optimizer = optimizer([value for layer in layers.values() for value in layer.values()])
    for _ in range(10):
        optimizer.zero_grad()
        F.cross_entropy(forward(layers, torch.tensor(x)), torch.tensor(labels)).backward()
        optimizer.step()
    return {"x": x, "labels": labels, "initial": initial, "trained": layers}


def perceptron():
    def forward(layers, x):
        return apply_dense(layers["out"], torch.tanh(apply_dense(layers["hidden"], x)))

    initial = {"hidden": dense(4, 6), "out": dense(6, 3)}
    labels = random.integers(0, 3, 12)
    return train(forward, initial, normal(12, 4), labels, lambda p: torch.optim.Adam(p, 0.01))


def convolutional():
    def forward(layers, x):
        x = F.conv2d(x.permute(0, 3, 1, 2), layers["conv"]["kernel"].permute(3, 2, 0, 1), padding=1)
        scale, shift = layers["norm"]["gamma"], layers["norm"]["beta"]
        x = F.max_pool2d(F.batch_norm(x, None, None, scale, shift, training=True).relu(), 2)
        return apply_dense(layers["out"], x.permute(0, 2, 3, 1).flatten(1))

    initial = {"conv": {"kernel": normal(3, 3, 2, 3) / 4}, "norm": norm(3), "out": dense(12, 3)}
    labels = random.integers(0, 3, 4)
    x = normal(4, 4, 4, 2)
    return train(forward, initial, x, labels, lambda p: torch.optim.SGD(p, 0.05, momentum=0.9))


def embedding():
    def forward(layers, x):
        x = layers["table"]["kernel"][x]
        x = F.layer_norm(x, [4], layers["norm"]["gamma"], layers["norm"]["beta"])
        return apply_dense(layers["out"], F.gelu(x).mean(1))

    initial = {"table": {"kernel": normal(7, 4)}, "norm": norm(4), "out": dense(4, 3)}
    x, labels = random.integers(0, 7, (6, 5)), random.integers(0, 3, 6)
    return train(forward, initial, x, labels, lambda p: torch.optim.SGD(p, 0.1))


def iris():
    x, labels = (values[::3] for values in datasets.load_iris(return_X_y=True))
    linear = linear_model.LinearRegression().fit(x[:, :3], x[:, 3])
    ridge = linear_model.Ridge(alpha=2.0).fit(x[:, :3], x[:, 3])
    pca = decomposition.PCA(2).fit(x)
    means = cluster.KMeans(3, n_init=20, random_state=0).fit(x)
    unseen = datasets.load_iris().data[1::15]
    return {
        "x": x,
        "labels": labels,
        "unseen": unseen,
        "scaled": StandardScaler().fit(x).transform(unseen),
        "linear": [*linear.coef_, linear.intercept_],
        "ridge": [*ridge.coef_, ridge.intercept_],
        "variances": pca.explained_variance_,
        "components": pca.components_,
        "centres": sorted(means.cluster_centers_.tolist()),
        "bayes": naive_bayes.GaussianNB().fit(x, labels).predict_proba(unseen),
        "distances": neighbors.NearestNeighbors(n_neighbors=3).fit(x).kneighbors(unseen)[0],
    }


def resnet():
    # At 256 pixels the image is only cropped, so no two libraries' resampling can differ.
    row, column, channel = np.indices((256, 256, 3))
    image = np.uint8((row * (channel + 1) + column * column // 64) % 256)
    name = "microsoft/resnet-50"
    processor = transformers.ConvNextImageProcessorPil.from_pretrained(name)
    inputs = processor(image, return_tensors="pt")
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    scores, classes = model(**inputs).logits[0].softmax(0).topk(5)
    return {"labels": [model.config.id2label[i] for i in classes.tolist()], "scores": scores}


def smollm():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

    def complete(prompt):
        inputs = tokenizer(prompt, return_tensors="pt")
        tokens = model.generate(**inputs, max_new_tokens=12, do_sample=False)[0]
        return tokenizer.decode(tokens[inputs.input_ids.shape[1] :], skip_special_tokens=True)

    prompts = ["The capital of France is", "A compiler is a program that translates source code"]
    return {"prompts": prompts, "completions": [complete(prompt) for prompt in prompts]}


def term(value):
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return "#{" + ",".join(f"{term(k)}=>{term(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(term, value))}]"
    if isinstance(value, str):
        return f"<<{json.dumps(value, ensure_ascii=False)}/utf8>>"
    if isinstance(value, float):
        return np.format_float_positional(value, precision=7, trim="0")
    return str(value)


versions = ", ".join(f"{m.__name__} {m.__version__}" for m in (torch, transformers, sklearn))
lines = [f"% Written by libraries.py with {versions}."] + [
    f"{{{case.__name__},{term(case())}}}."
    for case in (perceptron, convolutional, embedding, iris, resnet, smollm)
]
Path(__file__).with_suffix(".terms").write_text("\n".join(lines) + "\n")
