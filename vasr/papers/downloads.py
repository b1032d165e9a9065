"""Where to get the data sets that cannot be generated."""

from vasr.papers.specs import DatasetSpec

BUCKET = "https://console.cloud.google.com/storage/browser/ravens-matrices"
INSTRUCTIONS = {
    "pgm": f"download {{}} from {BUCKET} (for non-commercial research) into a directory",
    "vap": f"download {{}} from {BUCKET}/analogies (for non-commercial research) into a directory",
    "vasr": "unzip https://my-vasr-bucket.s3.eu-west-1.amazonaws.com/vasr_dataset.zip and "
    "https://swig-data-weights.s3.us-east-2.amazonaws.com/images_512.zip into one directory",
}


def format_download_advice(missing: list[DatasetSpec]) -> list[str]:
    """Return a sentence for each family of the missing data sets."""
    advice = []
    for family in dict.fromkeys(spec.family for spec in missing):
        names = [spec.name for spec in missing if spec.family == family]
        instruction = INSTRUCTIONS[family].format(", ".join(f"{name}.tar.gz" for name in names))
        variants = f" with {' and '.join(names)} distractors" if family == "vasr" else ""
        advice.append(f"For {family.upper()}{variants}, {instruction}, and give that directory with --data.")
    return advice
