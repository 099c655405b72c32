"""Train a model to tell whether a face and a voice belong to one person, and test it on people it has never met.

    python examples/faces_and_voices.py VIDEOS

VIDEOS has a folder of talking-head videos for each person, as VoxCeleb2's dev/mp4 has.
"""

import argparse

import torch
from torch import nn

import batchline as bl

SIDE, MELS, WIDTH = 32, 32, 32


class Verifier(nn.Module):
    """Maps faces and voices into one space, and scores a pair by how near they lie."""

    def __init__(self) -> None:
        super().__init__()
        self.see = nn.Sequential(nn.Conv3d(3, WIDTH, (2, 5, 5), stride=2), nn.ReLU(), nn.AdaptiveAvgPool3d(1))
        self.hear = nn.Sequential(nn.BatchNorm1d(MELS), nn.Conv1d(MELS, WIDTH, 5), nn.ReLU(), nn.AdaptiveAvgPool1d(1))
        self.face_head, self.voice_head = (nn.Sequential(nn.Flatten(), nn.Linear(WIDTH, 16)) for _ in range(2))

    def forward(self, video: torch.Tensor, audio: torch.Tensor) -> torch.Tensor:
        face = self.face_head(self.see(video.transpose(1, 2)))  # Conv3d takes channels before frames
        voice = self.voice_head(self.hear(audio.transpose(1, 2)))
        return 10 * (torch.cosine_similarity(face, voice) - 0.5)


def pairs_of(people: bl.Dataset, *, is_training: bool) -> bl.Dataset:
    """Each face with a voice: half of them the person's own, from another video, and half someone else's."""
    crop = [bl.RandomResizedCrop(SIDE, scale=(0.6, 1)), bl.RandomFlip()] if is_training else [bl.Resize((SIDE, SIDE))]
    faces = people.map(video=[bl.VideoClip(4, 2, is_training), *crop, bl.Normalize(0.5, 0.25), bl.ChannelsFirst()])
    sounds = people.map(video=bl.VideoClip(25, random=is_training, audio=True)).select("audio", "label")
    voices = sounds.map(audio=[bl.Mono(), bl.Resample(16000), bl.MelSpectrogram(n_mels=MELS, log=True)])
    return bl.pair(faces, voices, on="label", negatives=0.5, redraw=is_training)


def main(videos: str, epochs: int) -> None:
    # Split by person before pairing, so that no face or voice of the test is trained on.
    people = bl.open(videos).select("video", "label").split(train=0.75, test=0.25, group="label")
    train, test = pairs_of(people["train"], is_training=True), pairs_of(people["test"], is_training=False)
    loader = bl.Loader(train, 16, order=bl.PerClass(2), to="torch")
    trained, tested = (set(part["label"][:].tolist()) for part in (train, test))
    print(f"{len(trained)} people to train on, {len(tested)} to test on, {len(trained & tested)} in both")

    torch.manual_seed(0)
    model = Verifier()
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    for epoch in range(1, epochs + 1):
        model.train()
        for batch in loader:
            optimizer.zero_grad()
            scores = model(batch["video"], batch["audio"])
            nn.functional.binary_cross_entropy_with_logits(scores, batch["same"].float()).backward()
            optimizer.step()

        model.eval()
        with torch.no_grad():
            batches = bl.Loader(test, 64, to="torch")
            right = sum(((model(batch["video"], batch["audio"]) > 0) == batch["same"]).sum() for batch in batches)
        print(f"epoch {epoch}: test accuracy {right / len(test):.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("videos")
    parser.add_argument("--epochs", type=int, default=8)
    main(**vars(parser.parse_args()))
