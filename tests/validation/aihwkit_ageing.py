"""aihwkit's side of `products.py ageing`, with the settings of `MatrixModel.phase_change`. It needs no hwnoise."""

import sys
from pathlib import Path

import numpy as np

if __name__ == "__main__":
    import torch
    from aihwkit.inference import GlobalDriftCompensation, PCMLikeNoiseModel
    from aihwkit.nn.conversion import convert_to_analog
    from aihwkit.simulator.configs import InferenceRPUConfig, WeightNoiseType

    job = np.load(sys.argv[1])
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    layers = []
    for index in range(sum(name.startswith("w") for name in job)):
        layer = torch.nn.Linear(*job[f"w{index}"].shape)
        layer.weight[:], layer.bias[:] = torch.tensor(job[f"w{index}"].T), torch.tensor(job[f"b{index}"])
        layers += [layer, torch.nn.ReLU()]
    clean, x, scale = torch.nn.Sequential(*layers[:-1]), torch.tensor(job["x"]).float(), float(job["scale"])

    config = InferenceRPUConfig()
    config.mapping.max_input_size = config.mapping.max_output_size = 512
    config.mapping.weight_scaling_omega, config.mapping.weight_scaling_columnwise = 1.0, True
    config.forward.inp_res = config.forward.out_res = 1 / 254
    config.forward.out_bound, config.forward.out_noise = 10.0, 0.04
    config.forward.w_noise, config.forward.w_noise_type = 0.0175, WeightNoiseType.PCM_READ
    config.noise_model = PCMLikeNoiseModel(g_max=25.0, prog_noise_scale=scale, read_noise_scale=scale)
    config.drift_compensation = GlobalDriftCompensation()

    found = np.zeros((len(job["ages_s"]), 2))
    for _ in range(job["runs"]):
        analog = convert_to_analog(clean, config).eval()
        analog.program_analog_weights()
        for row, age_s in zip(found, job["ages_s"], strict=True):
            analog.drift_analog_weights(float(age_s))
            outputs = analog(x)
            row += 100 * np.mean(outputs.argmax(1).numpy() == job["labels"]), float(((outputs - clean(x)) ** 2).mean())
    found /= job["runs"]
    np.save(Path(sys.argv[1]).with_suffix(".npy"), np.column_stack([found[:, 0], np.sqrt(found[:, 1])]))
