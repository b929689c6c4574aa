"""PyTorch's form of the classifiers of networks.exs. Images have their channels last in memory."""

import torch
from torch import Tensor, nn

CLASSES = 10


class Recurrent(nn.Module):
    def __init__(self, cell: type[nn.RNNBase], features: int) -> None:
        super().__init__()
        self.cell = cell(features, 256, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.cell(x)[0].mean(1)


class DistilBert(nn.Module):
    def __init__(self, folder: str) -> None:
        from transformers import DistilBertForSequenceClassification

        super().__init__()
        self.model = DistilBertForSequenceClassification.from_pretrained(folder, num_labels=CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x).logits


def normed(inputs: int, outputs: int, size: int, **options: int) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False, **options)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


def features(kind: str, x: Tensor) -> list[nn.Module]:
    layers: list[nn.Module] = []
    match kind:
        case "mlp":
            return [nn.Linear(x.shape[1], 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU()]
        case "lstm" | "gru":
            return [Recurrent(nn.LSTM if kind == "lstm" else nn.GRU, x.shape[2])]
        case "cnn":
            for inputs, outputs in [(3, 32), (32, 64), (64, 64)]:
                layers += [*normed(inputs, outputs, 3), nn.MaxPool2d(2)]
        case "mobile":
            layers += normed(3, 32, 3)
            for inputs, outputs, stride in [(32, 64, 1), (64, 128, 2), (128, 128, 1), (128, 256, 2)]:
                layers += normed(inputs, inputs, 3, stride=stride, groups=inputs)
                layers += normed(inputs, outputs, 1)
            layers.append(nn.AdaptiveAvgPool2d(1))
        case "hourglass":
            for inputs, outputs in [(3, 32), (32, 64)]:
                layers += [nn.Conv2d(inputs, outputs, 4, 2, 1), nn.ReLU(inplace=True)]
            for inputs, outputs in [(64, 32), (32, 16)]:
                layers += [nn.ConvTranspose2d(inputs, outputs, 4, 2, 1), nn.ReLU(inplace=True)]
            layers.append(nn.AvgPool2d(4))
    return [*layers, nn.Flatten()]


def network(kind: str, x: Tensor, folder: str) -> nn.Module:
    if kind == "distilbert":
        return DistilBert(folder).train()
    model = nn.Sequential(*features(kind, x))
    model.append(nn.Linear(model(x).shape[1], CLASSES))
    return model.to(memory_format=torch.channels_last)
