"""Writes the SavedModel beside this file, and TensorFlow's own answer. Run it where TensorFlow is installed.

The model is a synthetic miniature of REMEDIS's BiT ResNet, with random weights: standardised convolutions, group
normalisation, channels last, and a map of 7 x 7 places as its output.
"""

from pathlib import Path

import numpy as np
import tensorflow as tf

HERE = Path(__file__).parent


class Bit(tf.Module):
    def __init__(self):
        random = np.random.default_rng(0)
        shapes = [(7, 7, 3, 8), (3, 3, 8, 8), (3, 3, 8, 8), (3, 3, 8, 16)]
        self.kernels = [tf.Variable(random.normal(size=shape).astype(np.float32)) for shape in shapes]
        self.gains = [tf.Variable(random.uniform(0.5, 2, shape[3]).astype(np.float32)) for shape in shapes]

    @tf.function(input_signature=[tf.TensorSpec([None, None, None, 3], tf.float32)])
    def __call__(self, images):
        x = images
        for number, (kernel, gain) in enumerate(zip(self.kernels, self.gains, strict=True)):
            mean, variance = tf.nn.moments(kernel, [0, 1, 2], keepdims=True)
            x = tf.nn.conv2d(x, (kernel - mean) / tf.sqrt(variance + 1e-10), 2, "SAME")
            if number == 0:  # left unnormalised, so that the input's scale shows in the output
                x = tf.nn.max_pool2d(tf.tanh(x / 4), 3, 2, "SAME")
                continue
            groups = tf.reshape(x, tf.concat([tf.shape(x)[:3], [2, gain.shape[0] // 2]], 0))
            mean, variance = tf.nn.moments(groups, [1, 2, 4], keepdims=True)
            x = tf.nn.relu(gain * tf.reshape((groups - mean) * tf.math.rsqrt(variance + 1e-5), tf.shape(x)))
        return x


model = Bit()
tf.saved_model.save(model, HERE / "model", signatures=model.__call__)
tiles = np.random.RandomState(0).randint(0, 256, (3, 28, 28, 3)).repeat(8, 1).repeat(8, 2)
np.save(HERE / "expected.npy", model(tiles.astype(np.float32) / 255).numpy().mean((1, 2)))
