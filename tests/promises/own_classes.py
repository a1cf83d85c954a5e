"""A user's classes of each kind. Stored models name this module, so its names must stay."""

import numpy as np
import torch

from lightning_rbm import ColumnType, ExpPCRBM, Independent, Readout, SmoothUnits


class Tanh(SmoothUnits):
    def activation(self, x):
        return x.tanh()


class Spin(Independent):
    def mean(self, x):
        return x.tanh()

    def draw(self, mean, generator):
        return 2 * torch.bernoulli((1 + mean) / 2, generator=generator) - 1

    def log_partition(self, x):
        return torch.logaddexp(x, -x).sum(1)

    def input_for(self, mean):
        return mean.clamp(-0.999, 0.999).atanh()


class DistanceFromMedian(ColumnType):
    features = ("distance",)

    def fit(self, column):
        self.median = float(np.nanmedian(column.numbers))

    def encode(self, column):
        return abs(column.numbers - self.median)


class NearestMean(Readout):
    def forward(self, activations):
        return (-(activations.codes[:, None] - self.means).square().sum(2)).softmax(1)


class NearestMeanClassifier(ExpPCRBM):
    def fit_readout(self, activations, labels):
        classes = self.data.target.classes
        means = [activations.codes[labels == index].mean(0) for index in range(len(classes))]
        return NearestMean(classes, means=torch.stack(means))
