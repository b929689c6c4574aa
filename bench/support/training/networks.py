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


class Text(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Sequential(nn.Embedding(30_000, 128), nn.Dropout(0.1))
        self.windows = nn.Sequential(nn.Conv1d(128, 128, 5, padding=2, bias=False), nn.GELU())
        self.first = nn.LSTM(128, 128, batch_first=True)
        self.norm = nn.LayerNorm(128)
        self.second = nn.GRU(128, 128, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        words = self.windows(self.words(x).mT).mT
        return self.second(self.norm(self.first(words)[0]))[0].amax(1)


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        first, second = normed(inputs, outputs, 3, stride=stride), normed(outputs, outputs, 3)
        self.inner = nn.Sequential(*first, *second[:-1])
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return (self.inner(x) + self.shortcut(x)).relu_()


class DistilBert(nn.Module):
    def __init__(self, folder: str) -> None:
        from transformers import DistilBertForSequenceClassification, logging

        super().__init__()
        logging.set_verbosity_error()
        logging.disable_progress_bar()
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
            for inputs, outputs, stride in [
                (32, 64, 1),
                (64, 128, 2),
                (128, 128, 1),
                (128, 256, 2),
            ]:
                layers += normed(inputs, inputs, 3, stride=stride, groups=inputs)
                layers += normed(inputs, outputs, 1)
            layers.append(nn.AdaptiveAvgPool2d(1))
        case "text":
            return [Text()]
        case "residual":
            blocks = [Residual(32, 32, 1), Residual(32, 64, 2), Residual(64, 128, 2)]
            layers += [*normed(3, 32, 3), *blocks, nn.AdaptiveAvgPool2d(1)]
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
