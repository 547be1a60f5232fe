"""The usual first try on a small collection: logistic regression on frozen DINOv2 features.

usage: linear_probe.py DATA [SIZE]; DATA holds train, valid and test. It prints the accuracies as JSON.
"""

import json
import sys
from pathlib import Path

import numpy as np
import timm
import torch
from sklearn.linear_model import LogisticRegression
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

root, size = Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 224
model = timm.create_model("vit_small_patch14_dinov2", pretrained=True, num_classes=0, img_size=size).eval()
normalize = transforms.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
steps = transforms.Compose([transforms.Resize((size, size)), transforms.ToTensor(), normalize])


@torch.inference_mode()
def features_and_labels(split: str) -> tuple[np.ndarray, list[str]]:
    dataset = ImageFolder(root / split, steps)
    features = torch.cat([model(images) for images, _ in DataLoader(dataset, 16)])
    return features.numpy(), [dataset.classes[label] for label in dataset.targets]


train, valid, test = map(features_and_labels, ("train", "valid", "test"))
fits = [LogisticRegression(C=strength, max_iter=500).fit(*train) for strength in (0.001, 0.01, 0.1, 1)]
best = max(fits, key=lambda fit: fit.score(*valid))
print(json.dumps({"valid": best.score(*valid), "test": best.score(*test)}))
