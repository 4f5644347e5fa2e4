"""Edits that spell a config.json as transformers 4 did, and so as most published checkpoints do."""

from .families import SPARSE_GEMMA3_TEXT
from .weights import Settings


def plain(config: Settings) -> None:
    """`rope_theta` and `rope_scaling` stand in place of `rope_parameters`, and no list gives the layers' types."""
    scaling = config.pop("rope_parameters")
    config["rope_theta"] = scaling.pop("rope_theta")
    if "partial_rotary_factor" in scaling:
        config["partial_rotary_factor"] = scaling.pop("partial_rotary_factor")
    config["rope_scaling"] = None if scaling == {"rope_type": "default"} else scaling
    config["torch_dtype"] = config.pop("dtype", "float32")
    config.pop("layer_types", None)


def phi3(config: Settings) -> None:
    """The original context is at the top level only."""
    plain(config)
    if scaling := config["rope_scaling"]:
        config["rope_scaling"] = {"type": "longrope"} | {key: scaling[key] for key in ("short_factor", "long_factor")}
    if config["partial_rotary_factor"] == 1:
        del config["partial_rotary_factor"]


def gemma2(config: Settings) -> None:
    plain(config)
    del config["rope_scaling"], config["tie_word_embeddings"]
    config.update(hidden_act="gelu_pytorch_tanh", cache_implementation="hybrid")
    config["sliding_window_size"] = config["sliding_window"]


def gemma3_text(config: Settings) -> None:
    """The pattern is not the class's 6, so that it must be read."""
    ropes = config["rope_parameters"]
    config["rope_parameters"] = ropes["full_attention"]
    plain(config)
    del config["_sliding_window_pattern"], config["tie_word_embeddings"]
    config.update(rope_local_base_freq=ropes["sliding_attention"]["rope_theta"], sliding_window_pattern=3)


def gemma3(config: Settings) -> None:
    config["text_config"] = SPARSE_GEMMA3_TEXT
    del config["tie_word_embeddings"]


def smollm3(config: Settings) -> None:
    """Only the interval says which layers have no RoPE."""
    plain(config)
    del config["no_rope_layers"]
    config["no_rope_layer_interval"] = 3


def qwen3_moe(config: Settings) -> None:
    plain(config)
    config["num_experts"] = config.pop("num_local_experts")


def lfm2(config: Settings) -> None:
    """Liquid's own names stand in place of transformers', beside some that nothing reads."""
    config["full_attn_idxs"] = [i for i, kind in enumerate(config["layer_types"]) if kind != "conv"]
    plain(config)
    del config["rope_scaling"]
    config.update(block_ff_dim=config.pop("intermediate_size"), tie_embedding=config.pop("tie_word_embeddings"))
    config.update(dict.fromkeys(("block_dim", "conv_dim", "conv_dim_out"), config["hidden_size"]))
    config.update(block_norm_eps=config["norm_eps"], num_heads=config["num_attention_heads"])
    config.update(block_use_swiglu=True, use_pos_enc=True)


def qwen3_5(config: Settings) -> None:
    """The published files have keys for other engines, and only the top level says whether the output is tied."""
    text = config["text_config"]
    text.update(attn_output_gate=True, output_gate_type="swish", mamba_ssm_dtype="float32", mlp_only_layers=[])
    text.update(full_attention_interval=4, mtp_num_hidden_layers=1, mtp_use_dedicated_embeddings=False)
    for key in ("partial_rotary_factor", "tie_word_embeddings"):
        text.pop(key, None)


def qwen3_next(config: Settings) -> None:
    """Only the interval gives the layers' types."""
    plain(config)
    config.update(full_attention_interval=4, use_sliding_window=False)


def qwen2_5_vl(config: Settings) -> None:
    """The text's settings are at the top level, and a window is given though it is off."""
    config.update(config.pop("text_config"), model_type="qwen2_5_vl", sliding_window=50)
    plain(config)
    config["rope_scaling"] = {"type": "mrope", "mrope_section": config["rope_scaling"]["mrope_section"]}


def qwen3_vl(config: Settings) -> None:
    plain(config["text_config"])
    config["text_config"]["tie_word_embeddings"] = config["tie_word_embeddings"]


def mistral3(config: Settings) -> None:
    """Nothing says that the output matrix is untied, though the class ties it by default."""
    plain(config["text_config"])
    del config["tie_word_embeddings"], config["text_config"]["tie_word_embeddings"]
