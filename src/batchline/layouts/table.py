"""The known layouts, with the marker files by which each is found."""

from collections.abc import Sequence
from typing import NamedTuple

from batchline.formats.split_names import SPLITS

MANIFEST_SUFFIXES = (".json", ".jsonl", ".manifest")


class LayoutEntry(NamedTuple):
    """A layout, which is asked about a folder only if one of its markers is there."""

    name: str  # as `batchline info` prints it
    finder: str  # "module" for that module's `find`, or "module:function"
    markers: Sequence[str]  # globs that count from the dataset's root; a folder's ends in a slash
    # The names of its downloads. One that lies beside the source is opened too, and counts as a marker.
    archives: Sequence[str] = ()
    # A regular expression for the start of the paths that open one of its splits. From any other path below its root
    # it is not asked, since even a look at the root opens the downloads there, which may be huge.
    parts: str = ""
    has_data_files: bool = False  # its rows lie in files such as Parquet's, and not only in media and lists
    takes_media: bool = False  # it has the option `media=`, which otherwise means a plain folder


def _within(folders: int) -> str:
    """The `parts` of a layout whose splits lie no more than so many folders down."""
    return f"([^/]+/){{0,{folders}}}[^/]*$"


# The first that matches wins, so the more particular ones come first.
LAYOUTS = [
    LayoutEntry("Hugging Face hub cache", "huggingface:find_snapshot", ["snapshots/*/"], has_data_files=True),
    LayoutEntry(
        "Hugging Face save_to_disk", "huggingface:find_saved", ["dataset_dict.json", "state.json"], has_data_files=True
    ),
    LayoutEntry("Hugging Face datasets cache", "huggingface:find_cached", ["dataset_info.json"], has_data_files=True),
    LayoutEntry("TensorFlow Datasets", "tfds", ["dataset_info.json"], has_data_files=True),
    LayoutEntry("img2dataset", "img2dataset", ["*_stats.json"], has_data_files=True),
    LayoutEntry(
        "ImageNet",
        "imagenet",
        ["ILSVRC2012_devkit_t12/", "LOC_synset_mapping.txt", "LOC_val_solution.csv", "ILSVRC/", "Data/CLS-LOC/"],
        ["ILSVRC2012_img_train.tar", "ILSVRC2012_img_val.tar", "ILSVRC2012_img_test*.tar", "ILSVRC2012_devkit_t12.*"],
        parts="(?i)ILSVRC|Data/|LOC_val|train|val|test",
    ),
    LayoutEntry("Tiny ImageNet", "imagenet:find_tiny", ["wnids.txt", "val/val_annotations.txt"]),
    LayoutEntry(
        "CUB-200",
        "fine_grained:find_cub",
        ["train_test_split.txt", "CUB_200_2011/train_test_split.txt"],
        parts="train_test_split.txt",
    ),
    LayoutEntry("Food-101", "fine_grained:find_food", ["meta/t*.txt", "meta/t*.json", "meta/meta/t*.txt"]),
    LayoutEntry(
        "Oxford Pets",
        "fine_grained:find_pets",
        ["annotations/t*.txt", "annotations/annotations/t*.txt"],
        ["images.tar.gz", "annotations.tar.gz"],
        parts="annotations/",
    ),
    LayoutEntry(
        "CelebA",
        "faces:find_celeba",
        ["img_*celeba*/", "Img/img_*celeba*/", "list_attr_celeba.*"],
        ["img_align_celeba.zip"],
        parts=r"(Eval/)?list_eval_partition\.",
    ),
    LayoutEntry(
        "LFW",
        "faces:find_lfw",
        [f"{stem}{part}.*" for stem in ("pairs", "people") for part in ("", "DevT*")]
        + ["*matchpairsDevT*.csv", "lfw-names.txt"],
        ["lfw.tgz", "lfw-funneled.tgz", "lfw-deepfunneled.tgz", "lfw-deepfunneled.zip"],
        parts=r"(people|(mis)?(match)?pairs)(DevTrain|DevTest)?\.(txt|csv)$",
    ),
    LayoutEntry("VGGFace2", "faces:find_vggface2", ["identity_meta.csv", "meta/identity_meta.csv"]),
    LayoutEntry(
        "LibriSpeech",
        "transcribed:find_librispeech",
        [f"{split}-{kind}*/" for split in ("train", "dev", "test") for kind in ("clean", "other")]
        + ["*.trans.txt", "*/*.trans.txt", "*/*/*.trans.txt"],
    ),
    LayoutEntry("Common Voice", "transcribed:find_common_voice", ["clips/"], parts=_within(0)),
    LayoutEntry("Common Voice 1", "transcribed:find_kaggle_common_voice", ["cv-*.csv"]),
    LayoutEntry("LJSpeech", "transcribed:find_ljspeech", ["wavs/", "wav/"], parts=_within(0)),
    LayoutEntry(
        "Speech Commands",
        "labelled_sounds:find_speech_commands",
        ["validation_list.txt", "testing_list.txt", "_background_noise_/"],
    ),
    LayoutEntry("ESC-50", "labelled_sounds:find_esc50", ["meta/esc50.csv", "esc50.csv"]),
    LayoutEntry("UrbanSound8K", "labelled_sounds:find_urbansound", ["metadata/UrbanSound8K.csv", "UrbanSound8K.csv"]),
    LayoutEntry("Kaldi", "audio_lists:find_kaldi", ["wav.scp", "*/wav.scp", "data/*/wav.scp"]),
    LayoutEntry(
        "NeMo manifest", "audio_lists:find_nemo", [f"*{suffix}" for suffix in MANIFEST_SUFFIXES], parts=_within(0)
    ),
    LayoutEntry(
        "VoxCeleb",
        "labelled_sounds:find_voxceleb",
        [
            *("iden_split.txt", "vox[12]_*", "vox[12]_*/", "id[01]????/"),
            *("wav/", "aac/", "mp4/", "dev/wav/", "dev/aac/", "dev/mp4/", "test/aac/", "test/mp4/"),
        ],
        parts=r"[^/]*$|wav/|aac/|mp4/|vox[12]_|" + "|".join(SPLITS),
        takes_media=True,
    ),
    LayoutEntry(
        "YOLO",
        "yolo",
        [
            "[Ll]abels/",
            "*/[Ll]abels/",
            "*.yaml",
            "*.yml",
            "*/_darknet.labels",
            "_darknet.labels",
            "classes.txt",
            "obj.names",
        ],
    ),
    LayoutEntry(
        "COCO",
        "coco",
        ["[Aa]nnotations*/*.json", "annotations*/annotations/*.json", "train*/*.json", "val*/*.json", "*.json"],
        ["annotations_trainval20??.zip", "image_info_*20??.zip", "train20??.zip", "val20??.zip", "test20??.zip"],
        parts=_within(3),
    ),
    LayoutEntry(
        "Pascal VOC",
        "voc",
        ["SegmentationClass/", "[Aa]nnot*/", "train/[Aa]nnot*/", "labels/*.xml", "xml*/", "train/*.xml", "*.xml"],
        parts=_within(2),
    ),
    LayoutEntry(
        "pictures and masks",
        "masks",
        [
            "*[Mm]ask*/",
            "*/*[Mm]ask*/",
            "[Ll]abel*/",
            "train/[Ll]abel*/",
            "[Aa]nn*/",
            "train/[Aa]nn*/",
            "*_classes.csv",
            "train*annot*/",
            "train*label*/",
        ],
        parts=_within(2),
    ),
    LayoutEntry("Hugging Face repository", "huggingface:find_repository", ["README.md"], has_data_files=True),
]
