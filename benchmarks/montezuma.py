"""RND's Atari preset for 100,000 steps: whether its metrics stay finite and its memory flat."""

import math
import tempfile

import psutil

import rollick


class Watch(rollick.Callback):
    def on_update(self, training, metrics):
        names = ("bonus", "predictor_loss", "intrinsic_value_loss", "entropy")
        shown = ", ".join(f"{name} {metrics[name]:.3g}" for name in names)
        odd = [name for name, value in metrics.items() if not math.isfinite(value)]
        megabytes = psutil.Process().memory_info().rss / 1e6
        print(
            f"{training.timesteps:,}: {megabytes:,.0f} MB, {shown}, not finite: {odd}", flush=True
        )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        rollick.train(
            "ppo",
            "ALE/MontezumaRevenge-v5",
            n_timesteps=102_400,
            seed=0,
            # The whole warm-up would be twice as long as this run.
            curiosity={"warm_up_rollouts": 2},
            eval_freq=-1,
            verbose=0,
            callback=Watch(),
            log_folder=folder,
        )


if __name__ == "__main__":
    main()
