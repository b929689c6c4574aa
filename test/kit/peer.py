"""Times the encoders of models.exs in PyTorch, each as one CUDA graph. It needs `transformers`."""

import statistics
import time

import torch
import transformers as hf


def milliseconds(model, inputs):
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        for _ in range(3):
            model(inputs)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        model(inputs)
    times = []
    for _ in range(21):
        start = time.perf_counter()
        graph.replay()
        torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


torch.set_grad_enabled(False)
torch.backends.cudnn.benchmark = True
bert = hf.BertModel(hf.BertConfig(), add_pooling_layer=False).eval().cuda()
resnet = hf.ResNetForImageClassification(hf.ResNetConfig(num_labels=1000)).eval().cuda()
resnet = resnet.to(memory_format=torch.channels_last)
tokens = torch.randint(20_000, (32, 128), device="cuda")
pixels = torch.randn(32, 224, 224, 3, device="cuda").permute(0, 3, 1, 2)

for form, dtype in [("f32", torch.float32), ("tf32", torch.float32), ("bf16", torch.bfloat16)]:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = form != "f32"
    print(f"BERT base, 32x128, {form}: {milliseconds(bert.to(dtype), tokens):.2f} ms")
    print(
        f"ResNet-50, 32 images, {form}: {milliseconds(resnet.to(dtype), pixels.to(dtype)):.2f} ms"
    )
