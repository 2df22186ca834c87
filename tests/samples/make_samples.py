"""Write the samples in `0.1.0/`. Run it against kerrlink 0.1.0 (commit 9326bab), never against a later version.

    python make_samples.py OUTPUT_DIRECTORY

Each model has a file of the same stem with the release's results: `.json` for plain data and `.npy` for a waveform or
LLRs. The results come from the saved model and the saved input, both loaded again. The committed samples stand for
users' files, so they are never regenerated. A later release gets a directory of its own.
"""

import dataclasses
import functools
import json
import shutil
import sys
from importlib.metadata import version
from pathlib import Path

import gymnasium as gym
import numpy as np
from torch import manual_seed, nn

import kerrlink as kl
from kerrlink import equalizers, monitors, network

RELEASE = "0.1.0"
TESTS_DIRECTORY = Path(__file__).parent.parent
# Scenario: launch power in dBm, high enough for the models to improve on the linear receiver.
POWERS_DBM = {"nzdsf": 2, "managed": 3, "pon": 18, "ofdm": 4}


class InputRecorder:
    """An equalizer stage that records the symbols that the default chain gives to `fit`."""

    slot = kl.Slot.EQUALIZER

    def __init__(self, path):
        self.path = path

    def fit(self, captures):
        (pair,) = captures
        kl.Capture(pair.signal, pair.sent).save(self.path)
        return self

    def __call__(self, signal):
        return signal


def write_json(path, data):
    path.with_suffix(".json").write_text(json.dumps(data, indent=1) + "\n")


@functools.cache
def simulate_scenario(name, symbol_count, seed):
    if name == "qpsk":
        return kl.simulate(kl.Transmitter("qpsk", 14, 8), kl.Link(spans=10, inline_compensation=1), symbol_count, seed)
    return kl.Scenario.load(name).with_values({"power_dbm": POWERS_DBM[name], "n_symbols": symbol_count}).simulate(seed)


def make_captures():
    rng = np.random.default_rng(0)
    link = kl.Link(kl.Fiber(20))
    simulated = kl.simulate(kl.Transmitter("qpsk"), link, 256, seed=1)
    x, y = simulated.signal.samples / np.abs(simulated.signal.samples).max()
    record = np.rint(100 * np.stack([x.real, x.imag, y.real, y.imag])).astype(np.int8)
    rates = {"sample_rate_ghz": simulated.signal.sample_rate_ghz, "symbol_rate_gbd": 32}
    repeating = kl.simulate(kl.Transmitter("qpsk", symbols=np.tile(simulated.sent[:, :64], 4)), link, seed=2)
    elements = [
        kl.Fiber(20, slope_ps_nm2_km=0.058, raman_gain_db=2),
        kl.Attenuator(1),
        kl.Amplifier(gain_spectrum=((192.0, 3.0), (195.0, 4.0))),
        kl.WSS(50),
        kl.Dispersion(-100),
        kl.DifferentialDelay(3),
        kl.PolarizationLoss(0.5),
        kl.PolarizationRotation(10),
        kl.NoiseLoading(25),
    ]
    return {
        "ofdm": kl.simulate(kl.Transmitter(ofdm=kl.OFDM(32, 4)), link, 256),
        "pam": simulate_scenario("pon", 256, 0),
        "comb_pmd": kl.simulate(
            kl.Transmitter(channels=3), kl.Link(kl.Fiber(20, pmd_ps_sqrt_km=0.5), 2, inline_compensation=0.5), 256
        ),
        "shaped_all_elements": kl.simulate(
            kl.Transmitter("64qam", entropy_bits=5, modulator=kl.Modulator(dac_bits=6, drive_vpi=0.3)),
            kl.Link(elements),
            256,
            front_end=kl.FrontEnd(80, linewidth_khz=100, frequency_offset_ghz=0.5, adc_bits=8),
        ),
        "custom_constellation": kl.simulate(
            kl.Transmitter(rng.normal(size=8) + 1j * rng.normal(size=8), polarizations=1, pilot_spacing=None), link, 256
        ),
        "custom_symbols": repeating,
        "transmitter_only": kl.Transmitter("8psk").transmit(256),
        "split": repeating.split(0.5)[1],
        "measured": kl.Capture.from_samples(record, **rates, modulation="qpsk", sent=simulated.sent),
        "measured_with_link": kl.Capture.from_samples(
            record, **rates, modulation="qpsk", sent=simulated.sent, rolloff=0.1, link=link, power_dbm=0
        ),
    }


def write_captures(directory):
    names = ["sample_rate_ghz", "symbol_rate_gbd", "rolloff", "periodic", "intensity", "power_dbm", "channels"]
    for name, capture in make_captures().items():
        capture.save(path := directory / f"{name}.h5")
        signal = capture.signal
        expected = {
            "signal": {key: getattr(signal, key) for key in [*names, "spacing_ghz"]},
            "modulation": signal.modulation.name,
            "ofdm": dataclasses.asdict(signal.ofdm) if signal.ofdm else None,
            "span_lengths_m": None if signal.spans is None else [span.length_m for span in signal.spans],
            "share": capture.share,
            "can_regenerate": "transmitter" in capture.origin and "parts" not in capture.origin,
        }
        write_json(path, expected)


def make_module():
    manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(4, 32), nn.SiLU(), nn.Linear(32, 4))


def make_models():
    """Return the unfitted models by scenario and by name."""
    return {
        "nzdsf": {
            "dbp": equalizers.DBP(1),
            "dbp_adaptive": equalizers.DBP(),
            "learned_dbp": equalizers.LearnedDBP(3, rounds=1),
            "cnn": equalizers.CNN(layers=3, rounds=1),
            "elm": equalizers.ELM(hidden=4),
            "perturbation": equalizers.Perturbation(50),
            "volterra": equalizers.Volterra(cubic_reach=1),
            "svm": equalizers.SVM(hidden=4),
        },
        "managed": {
            "mlp": equalizers.MLP((32,), reach=1, rounds=10),
            "real_cnn": equalizers.RealCNN(16, layers=2, reach=1, rounds=10),
            "bilstm": equalizers.BiLSTM(8, front_channels=8, reach=1, rounds=6),
            "torch_stage": equalizers.TorchStage(make_module(), reach=0, rounds=10, learning_rate=1e-2),
            "gmm": equalizers.GMM(2),
            "kmeans": equalizers.KMeans(),
            "knn": equalizers.KNN(32, max_symbols=1536),
        },
        # Parzen stores 256 KiB for each point of a complex constellation.
        "qpsk": {"parzen": equalizers.Parzen()},
        "pon": {
            "cnn_pam": equalizers.CNN(layers=2, rounds=1),
            "elm_pam": equalizers.ELM(hidden=8),
            "volterra_pam": equalizers.Volterra(4, 2, 1),
            "svm_pam": equalizers.SVM(),
            "mlp_pam": equalizers.MLP((16,), reach=3, rounds=4),
            "gmm_pam": equalizers.GMM(1),
            "parzen_pam": equalizers.Parzen(),
            "no_weights": equalizers.Perturbation(),
        },
        "ofdm": {"elm_ofdm": equalizers.ELM(hidden=4)},
    }


def write_model_results(path, input_name):
    model = equalizers.load_model(path, module=make_module())
    output = model(kl.load(path.parent.parent / "inputs" / input_name).signal)
    np.save(path.with_suffix(".npy"), output.samples if isinstance(output, kl.Signal) else output, allow_pickle=False)
    expected = {
        "type": type(model).__name__,
        "input": input_name,
        "multiplications_per_symbol": model.multiplications_per_symbol,
        "notes": model.notes,
    }
    write_json(path, expected)


def write_models(directory):
    input_directory = directory.parent / "inputs"
    untrained_names = []
    for scenario, models in make_models().items():
        input_capture = simulate_scenario(scenario, 1024, seed=2)
        kl.Receiver(InputRecorder(input_directory / f"{scenario}_symbols.h5")).fit(input_capture)
        if any(model.slot == kl.Slot.DISPERSION for model in models.values()):
            input_capture.save(input_directory / f"{scenario}_field.h5")
        for name, model in models.items():
            # These gain too little for 2**13 symbols to pass the validation.
            symbol_count = 2**15 if scenario == "pon" or name == "kmeans" else 2**13
            training_capture = simulate_scenario(scenario, symbol_count, seed=1)
            model.fit(training_capture).save(path := directory / f"{name}.h5")
            if not model.fitted.weights and name != "no_weights":
                untrained_names.append(name)
            write_model_results(path, f"{scenario}_{'field' if model.slot == kl.Slot.DISPERSION else 'symbols'}.h5")
    # This file was committed before the release. The expected results are the release's.
    shutil.copy(TESTS_DIRECTORY / "equalizers" / "gmm_model.h5", path := directory / "gmm_prerelease.h5")
    write_model_results(path, "managed_symbols.h5")
    if untrained_names:
        raise RuntimeError(f"{untrained_names} stored no weights, since training showed no gain. Change the settings.")


def write_monitors(directory):
    input_path = directory.parent / "inputs" / "monitor_record.h5"
    input_capture = monitors.Examples(1, "qpsk", 14, n_symbols=4096, seed=1)[0]
    # A monitor does not read the sent symbols, so most are omitted to reduce the file size.
    dataclasses.replace(input_capture, sent=input_capture.sent[:, :64]).save(input_path)
    examples = list(monitors.Examples(60, "qpsk", (6, 18), n_symbols=4096))
    perceptron = monitors.NeuralNetwork(hidden=4, networks=2, iterations=100)
    models = {
        "eye_opm": monitors.EyeOPM(regressor=perceptron),
        "histogram_opm": monitors.HistogramOPM(monitors.EqualizedHistogram(16)),
        "amplitude_kernel_ridge": monitors.TrainedOPM(monitors.AmplitudeHistogram(16), monitors.KernelRidge()),
        "clock_tone_gaussian_process": monitors.TrainedOPM(monitors.ClockTone(), monitors.GaussianProcess()),
        "portrait_cnn": monitors.TrainedOPM(monitors.DelayTapPortrait(bins=8), monitors.CNN(4)),
        "constellation_network": monitors.TrainedOPM(monitors.AsynchronousConstellation(bins=8), perceptron),
        "raw_samples_cnn": monitors.TrainedOPM(monitors.RawSamples(2048), monitors.CNN(4, 60, learning_rate=1e-2)),
    }
    # The raw samples show the OSNR only when the noise is strong.
    noisy_examples = list(monitors.Examples(60, "qpsk", (0, 16), n_symbols=4096))
    for name, monitor in models.items():
        monitor.fit(noisy_examples if name == "raw_samples_cnn" else examples).save(directory / f"{name}.h5")
    # With two formats the network has one output, and with more it has one for each format.
    for formats in (["qpsk", "16qam"], ["bpsk", "qpsk", "16qam"]):
        classifier = monitors.HistogramMFR(network=perceptron)
        classifier.fit(monitors.Examples(30, formats, (12, 20), n_symbols=4096))
        classifier.save(directory / f"histogram_mfr_{len(formats)}_formats.h5")
    # This file was committed before the release. The expected results are the release's.
    shutil.copy(TESTS_DIRECTORY / "monitors" / "osnr_monitor.h5", directory / "osnr_prerelease.h5")
    for path in sorted(directory.glob("*.h5")):
        monitor = monitors.load_monitor(path)
        output = monitor(kl.load(input_path).signal).to_dict()
        if not (output.get("uncertainty") or output.get("probabilities")):
            raise RuntimeError(f"{path.name} gives no estimate: {output}. Change its settings.")
        write_json(path, {"type": type(monitor).__name__, "input": input_path.name, "output": output})


def write_network_models(directory):
    rng = np.random.default_rng(0)
    input_dbm = np.where(rng.permuted(np.tile(np.arange(16) < 8, (44, 1)), axis=1), -18.0, -np.inf)
    gain_db, tilt_db = np.tile([15.0, 21.0], 22), np.tile([-1.0, -1.0, 1.0, 1.0], 11)
    ripple_db = 0.3 * np.sin(np.arange(16) / 3) + rng.normal(0, 0.02, input_dbm.shape)
    output_dbm = input_dbm + gain_db[:, None] + np.outer(tilt_db, np.linspace(-0.5, 0.5, 16)) + ripple_db
    measurements = network.GainMeasurements(193 + 0.05 * np.arange(16), input_dbm, output_dbm, gain_db, tilt_db)
    network.GainModel().fit(measurements[:40]).save(path := directory / "gain_model.h5")
    model = network.GainModel.load(path)
    expected = {
        "input_dbm": input_dbm[40:].tolist(),
        "gain_db": 18,
        "tilt_db": 0.5,
        "output_db": model.predict(input_dbm[40:], 18, 0.5).tolist(),
        "frequencies_thz": model.frequencies_thz.tolist(),
        "residual_db": model.residual_db,
    }
    write_json(path, expected)

    environments = {
        "agent_continuous": (network.GridExit(), rng.uniform(-1, 1, (8, 2)).tolist()),
        "agent_discrete": (gym.make("CartPole-v1"), rng.uniform(-0.1, 0.1, (8, 4)).tolist()),
    }
    for name, (environment, observations) in environments.items():
        agent = network.SeparableRL(hidden=(8, 8), discount=0.8, learning_rate=0.02, seed=3)
        agent.fit(environment, samples=400).save(path := directory / f"{name}.h5")
        agent = network.SeparableRL.load(path, environment)
        expected = {
            "observations": observations,
            "actions": [np.asarray(agent(observation)).tolist() for observation in observations],
            "proposals": [agent.propose(observation).tolist() for observation in observations],
        }
        write_json(path, expected)


def write_samples(output_directory):
    if version("kerrlink") != RELEASE:
        raise RuntimeError(f"The installed kerrlink is {version('kerrlink')}, but the samples need {RELEASE}.")
    for name in ("inputs", "captures", "models", "monitors", "network"):
        (output_directory / name).mkdir(parents=True)
    write_captures(output_directory / "captures")
    write_models(output_directory / "models")
    write_monitors(output_directory / "monitors")
    write_network_models(output_directory / "network")


if __name__ == "__main__":
    write_samples(Path(sys.argv[1]))
