"""Exports a model of transformers for inputs of one shape.

python onnx_export.py OUTPUT FOLDER BATCH LENGTH
python onnx_export.py OUTPUT FOLDER BATCH CHANNELS HEIGHT WIDTH
"""

import sys

import torch
import transformers


class Encoder(torch.nn.Module):
    def __init__(self, folder: str):
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(folder)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


class Classifier(torch.nn.Module):
    def __init__(self, folder: str):
        super().__init__()
        self.model = transformers.AutoModelForImageClassification.from_pretrained(folder)

    def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
        return self.model(pixel_values=pixel_values).logits


output, folder, *sizes = sys.argv[1:]
shape = [int(size) for size in sizes]

if len(shape) == 2:
    model, inputs = Encoder(folder), [torch.ones(shape, dtype=torch.int64) for _ in range(2)]
else:
    model, inputs = Classifier(folder), [torch.zeros(shape)]

torch.onnx.export(model.eval(), tuple(inputs), output, external_data=False)
