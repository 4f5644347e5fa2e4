"""The settings of a small model of each family that adds to Llama's layer. Each setting moves the logits."""

from .weights import SMALL, Settings

# The classes' own token ids lie outside so small a vocabulary.
BASE = SMALL | {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": None}


def rope(theta: float, **others: object) -> Settings:
    return {"rope_type": "default", "rope_theta": theta, **others}


def long_rope(original_context: int, pairs: int, **others: object) -> Settings:
    factors = {
        "short_factor": [1 + pair / 4 for pair in range(pairs)],
        "long_factor": [1.5 + 2 * pair for pair in range(pairs)],
    }
    return {
        "max_position_embeddings": 4096,
        "original_max_position_embeddings": original_context,
        "rope_parameters": rope(3000.0, rope_type="longrope", **factors, **others),
    }


PHI3 = BASE | {"sliding_window": 50, "original_max_position_embeddings": 512, "rope_parameters": rope(3000.0)}
PHI3_PARTIAL = BASE | long_rope(400, 6, partial_rotary_factor=0.75) | {"tie_word_embeddings": True}
PHI3_LONG = BASE | long_rope(128, 8)

GEMMA = SMALL | {"head_dim": 32, "query_pre_attn_scalar": 20, "sliding_window": 50}
GEMMA2 = GEMMA | {
    "num_hidden_layers": 3,
    "attn_logit_softcapping": 2.0,
    "final_logit_softcapping": 3.0,
    "rope_parameters": rope(3000.0),
}
GEMMA3_TEXT: Settings = GEMMA | {
    "num_hidden_layers": 6,
    "num_attention_heads": 4,
    "rope_parameters": {
        "full_attention": rope(20000.0, rope_type="linear", factor=8.0),
        "sliding_attention": rope(500.0),
    },
}

GRANITE = BASE | {
    "embedding_multiplier": 6.0,
    "attention_multiplier": 0.4,
    "residual_multiplier": 0.6,
    "logits_scaling": 1.5,
    "tie_word_embeddings": True,
    "rope_parameters": rope(3000.0),
}
SMOLLM3 = BASE | {"num_hidden_layers": 4, "no_rope_layers": [1, 0, 1, 1], "rope_parameters": rope(3000.0)}

MIXTRAL = BASE | {
    "intermediate_size": 64,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "rope_parameters": rope(3000.0),
}
GRANITEMOE = GRANITE | {"intermediate_size": 32, "num_local_experts": 8, "num_experts_per_tok": 3}
QWEN3_MOE = BASE | {
    "head_dim": 32,
    "moe_intermediate_size": 64,
    "num_experts": 6,
    "num_experts_per_tok": 3,
    "norm_topk_prob": True,
    "rope_parameters": rope(3000.0),
}
# Only layer 1 has experts: the step leaves out 0 and 2, and the list leaves out 3.
QWEN3_MOE_MIXED = QWEN3_MOE | {
    "num_hidden_layers": 4,
    "decoder_sparse_step": 2,
    "mlp_only_layers": [3],
    "norm_topk_prob": False,
}

# As in the published models, the first layer and the last are convolutions. The class shrinks the feed-forward to 128.
LFM2 = {key: value for key, value in BASE.items() if key != "rms_norm_eps"} | {
    "num_hidden_layers": 5,
    "layer_types": ["conv", "full_attention", "conv", "full_attention", "conv"],
    "block_ffn_dim_multiplier": 1.125,
    "block_multiple_of": 32,
    "norm_eps": 2e-3,
    "rope_parameters": rope(3000.0),
}
LFM2_BIASES = LFM2 | {
    "conv_bias": True,
    "conv_L_cache": 4,
    "block_auto_adjust_ff_dim": False,
    "tie_word_embeddings": False,
}

TOWER: Settings = {"hidden_size": 16, "intermediate_size": 24, "patch_size": 2}
QWEN_TOWER = TOWER | {"depth": 1, "num_heads": 2, "out_hidden_size": SMALL["hidden_size"]}
CLIP_TOWER = TOWER | {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 8}

QWEN2_5_VL: Settings = {
    "text_config": BASE | {"rope_parameters": rope(3000.0, mrope_section=[2, 3, 3])},
    "vision_config": QWEN_TOWER | {"fullatt_block_indexes": [0]},
}
QWEN3_VL: Settings = {
    "text_config": BASE
    | {"head_dim": 32, "rope_parameters": rope(3000.0, mrope_section=[6, 5, 5], mrope_interleaved=True)},
    "vision_config": QWEN_TOWER | {"num_position_embeddings": 16, "deepstack_visual_indexes": [0]},
    "tie_word_embeddings": True,
}
HYBRID = BASE | {
    "num_hidden_layers": 4,
    "layer_types": ["linear_attention"] * 3 + ["full_attention"],
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 8,
    "linear_key_head_dim": 24,
    "linear_value_head_dim": 16,
}
HYBRID_EXPERTS: Settings = {
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 64,
    "num_experts": 7,
    "num_experts_per_tok": 3,
}
QWEN3_5_ROPE = rope(3000.0, partial_rotary_factor=0.25, mrope_section=[2, 1, 1], mrope_interleaved=True)
QWEN3_5_TEXT = HYBRID | {"rope_parameters": QWEN3_5_ROPE}
QWEN3_5_MOE_TEXT = {key: value for key, value in QWEN3_5_TEXT.items() if key != "intermediate_size"} | HYBRID_EXPERTS
QWEN3_5: Settings = {
    "text_config": QWEN3_5_TEXT,
    "vision_config": QWEN_TOWER | {"num_position_embeddings": 16},
    "tie_word_embeddings": True,
}
QWEN3_5_MOE = QWEN3_5 | {"text_config": QWEN3_5_MOE_TEXT, "tie_word_embeddings": False}
# All that the class can do and the published models do not, and the YaRN that their makers suggest.
QWEN3_5_UNUSUAL = QWEN3_5_TEXT | {
    "layer_types": ["full_attention", "linear_attention", "full_attention", "linear_attention"],
    "attention_bias": True,
    "linear_conv_kernel_dim": 3,
    "rope_parameters": QWEN3_5_ROPE
    | {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128, "partial_rotary_factor": 0.5}
    | {"mrope_section": [3, 3, 2]},
}
# Heads of the published sizes, and rows of whole K blocks, each of which spans two value heads.
QWEN3_5_WIDE = QWEN3_5_TEXT | {
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "layer_types": ["linear_attention", "full_attention"],
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 256,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "rope_parameters": QWEN3_5_ROPE | {"mrope_section": [11, 11, 10]},
}
QWEN3_NEXT = HYBRID | HYBRID_EXPERTS | {"rope_parameters": rope(3000.0, partial_rotary_factor=0.25)}
QWEN3_NEXT_MIXED = QWEN3_NEXT | {"mlp_only_layers": [1, 3], "norm_topk_prob": False, "attention_bias": True}

MISTRAL3: Settings = {
    "text_config": BASE
    | {"model_type": "mistral", "head_dim": 32, "sliding_window": None, "rope_parameters": rope(3000.0)},
    "vision_config": CLIP_TOWER | {"model_type": "pixtral", "head_dim": 8},
    "tie_word_embeddings": False,
}
GEMMA3: Settings = {
    "text_config": GEMMA3_TEXT,
    "vision_config": CLIP_TOWER | {"vision_use_head": False},
    "mm_tokens_per_image": 4,
}
# All that the text_config of Gemma 3 4B states, and the vocabulary. The class supplies the rest, such as heads of 256.
SPARSE_GEMMA3_TEXT: Settings = {
    "model_type": "gemma3_text",
    "vocab_size": SMALL["vocab_size"],
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 6,
    "sliding_window": 50,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
}
