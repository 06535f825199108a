"""The first three stages of ResNet-18 (He et al.), with timm's ImageNet weights (Wightman)."""

from collections import OrderedDict

from torch import nn


def convolution(inputs, outputs, size, stride=1):
    return nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)


class Block(nn.Module):
    """Its parts are named as in the published weights."""

    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = convolution(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = convolution(outputs, outputs, 3), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            shortcut = convolution(inputs, outputs, 1, stride)
            self.downsample.extend([shortcut, nn.BatchNorm2d(outputs)])

    def forward(self, images):
        hidden = self.bn1(self.conv1(images)).relu()
        return (self.bn2(self.conv2(hidden)) + self.downsample(images)).relu()


def stage(inputs, outputs):
    return nn.Sequential(Block(inputs, outputs), Block(outputs, outputs))


def pretrained():
    """Downloads 47 MB from Hugging Face, the first time."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    layers = OrderedDict(
        conv1=convolution(3, 64, 7, stride=2),
        bn1=nn.BatchNorm2d(64),
        relu=nn.ReLU(),
        pool=nn.MaxPool2d(3, stride=2, padding=1),
        layer1=stage(64, 64),
        layer2=stage(64, 128),
        layer3=stage(128, 256),
    )
    network = nn.Sequential(layers)
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    network.load_state_dict({name: weights[name] for name in network.state_dict()})
    return network.eval()
