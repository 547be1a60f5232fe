"""The loop of the PyTorch tutorials, as a reader would type it.

usage: tutorial_loop.py cards|mnist|cifar10 DATA EPOCHS

After each epoch it prints a line of JSON: the seconds since the process began, and each held-out split's accuracy.
"""

import json
import sys
import time
from pathlib import Path

import psutil
import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

task, root, epochs = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
torch.manual_seed(0)
torch.multiprocessing.set_start_method("fork")  # the quickest start for workers, and it needs no main guard
if task == "cards":
    import timm

    steps, batch_size, workers = [transforms.Resize((128, 128)), transforms.ToTensor()], 32, 0
    model = timm.create_model("efficientnet_b0", pretrained=True, num_classes=53)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
elif task == "mnist":
    steps, batch_size, workers = [transforms.Grayscale(), transforms.ToTensor()], 128, 2
    hidden = [nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU()]
    model = nn.Sequential(nn.Flatten(), *hidden, nn.Linear(128, 10))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
else:
    steps, batch_size, workers = [transforms.ToTensor(), transforms.Normalize(0.5, 0.5)], 256, 2
    model = nn.Sequential(nn.Flatten(), nn.Linear(3072, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9, weight_decay=1e-4)


def loader_of(split: str) -> DataLoader:
    dataset = ImageFolder(root / split, transforms.Compose(steps))
    return DataLoader(dataset, batch_size, shuffle=split == "train", num_workers=workers)


@torch.no_grad()
def accuracy(loader: DataLoader) -> float:
    return sum((model(images).argmax(1) == labels).sum().item() for images, labels in loader) / len(loader.dataset)


train = loader_of("train")
held_out = {split: loader_of(split) for split in ("valid", "test") if (root / split).exists()}
for epoch in range(1, epochs + 1):
    model.train()
    for images, labels in train:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    model.eval()
    scores = {split: accuracy(loader) for split, loader in held_out.items()}
    print(json.dumps({"epoch": epoch, "seconds": time.time() - psutil.Process().create_time(), **scores}), flush=True)
