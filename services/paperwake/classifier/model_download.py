"""Downloads the encoder's files on first use."""

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from paperwake.shared.errors import UserError

ENCODER_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
# Embeddings must stay comparable between replicas, and with the stored ones.
ENCODER_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"


def download_encoder() -> tuple[str, str]:
    """Return the local paths of the tokenizer and the model, downloading them if not cached."""
    return _download_file("tokenizer.json"), _download_file("onnx/model_quantized.onnx")


def _download_file(file_name: str) -> str:
    cached_path = try_to_load_from_cache(ENCODER_REPOSITORY, file_name, revision=ENCODER_REVISION)
    if isinstance(cached_path, str):
        return cached_path
    try:
        return hf_hub_download(ENCODER_REPOSITORY, file_name, revision=ENCODER_REVISION)
    except Exception as error:  # the hub's errors have no common base
        raise UserError(
            f"The text encoder {ENCODER_REPOSITORY} could not be downloaded from huggingface.co "
            f"({type(error).__name__}); set PAPERWAKE_ENCODER=none to run without embeddings."
        ) from error
