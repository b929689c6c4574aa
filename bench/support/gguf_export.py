"""Writes a Llama model of transformers as GGUF, with its matrices in F32, BF16, Q8_0 or Q4_0.

python gguf_export.py OUTPUT FOLDER TYPE
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from safetensors.torch import load_file


def interleave(matrix: np.ndarray, heads: int) -> np.ndarray:
    """transformers rotates each half of a head with the other, and llama.cpp neighbouring rows."""
    return matrix.reshape(heads, 2, -1, matrix.shape[1]).swapaxes(1, 2).reshape(matrix.shape)


def add_sizes(writer: gguf.GGUFWriter, config: dict) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    """llama.cpp finds `<|im_end|>` by its spelling, and would stop at it or ban it. We go on."""
    model = json.loads((folder / "tokenizer.json").read_text())["model"]
    tokens = sorted(model["vocab"], key=model["vocab"].get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([token.replace("<|im_end|>", "<|end of turn|>") for token in tokens])
    writer.add_token_merges(model["merges"])
    writer.add_eos_token_id(model["vocab"]["<|endoftext|>"])


def add_weights(writer: gguf.GGUFWriter, folder: Path, config: dict, matrix_type: str) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}

    for name, tensor in load_file(folder / "model.safetensors").items():
        weights = tensor.float().numpy()
        if heads := rotated.get(name.split(".")[-2]):
            weights = interleave(weights, heads)
        kind = gguf.GGMLQuantizationType[matrix_type if weights.ndim == 2 else "F32"]
        renamed = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(renamed, gguf.quantize(weights, kind), raw_dtype=kind)


output, folder, matrix_type = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
config = json.loads((folder / "config.json").read_text())

writer = gguf.GGUFWriter(output, "llama")
add_sizes(writer, config)
add_tokenizer(writer, folder)
add_weights(writer, folder, config, matrix_type)
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
