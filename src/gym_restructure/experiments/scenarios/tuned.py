"""The baselines' settings that won in scripts/tune_baselines.py, by scenario and method."""

from typing import Any

TUNED: dict[str, dict[str, dict[str, Any]]] = {
    "blocks-4": {
        "finetune": {
            "learning_rate": 0.5,
            "epsilon": 0.0,
            "rate_decay": 0.0,
            "epsilon_decay": 0.0,
            "gamma": 0.99,
        },
        "scratch": {
            "learning_rate": 1.0,
            "epsilon": 0.1,
            "rate_decay": 0.0,
            "epsilon_decay": 0.0,
            "gamma": 0.95,
            "initial_value": 0.0,
        },
    },
    "blocks-6": {
        "finetune": {
            "learning_rate": 0.3,
            "epsilon": 0.0,
            "rate_decay": 0.0,
            "epsilon_decay": 0.0,
            "gamma": 0.99,
        },
        "scratch": {
            "learning_rate": 1.0,
            "epsilon": 0.0,
            "rate_decay": 0.0,
            "epsilon_decay": 0.0,
            "gamma": 0.95,
            "initial_value": 0.0,
        },
    },
    "blocks-12": {
        "finetune": {"learning_rate": 1.0, "epsilon": 0.1},
        "scratch": {"learning_rate": 1.0, "epsilon": 0.1},
    },
    "point-robot": {
        "finetune": {
            "n_steps": 256,
            "learning_rate": 0.01,
            "ent_coef": 0.05,
            "batch_size": 128,
            "gamma": 0.95,
            "gae_lambda": 0.8,
        },
        "scratch": {
            "n_steps": 512,
            "learning_rate": 0.003,
            "ent_coef": 0.05,
            "batch_size": 128,
            "gamma": 0.95,
            "gae_lambda": 0.8,
        },
    },
    "frozen-lake": {
        "finetune": {
            "learning_rate": 1.0,
            "epsilon": 0.0,
            "rate_decay": 0.0,
            "epsilon_decay": 0.0,
            "gamma": 0.95,
        },
        "scratch": {
            "learning_rate": 1.0,
            "epsilon": 0.0,
            "rate_decay": 0.0,
            "epsilon_decay": 0.0,
            "gamma": 0.95,
            "initial_value": 1.0,
        },
    },
    "frozen-lake-slippery": {
        "finetune": {"learning_rate": 0.03, "epsilon": 0.0, "rate_decay": 0.0, "epsilon_decay": 0.0},
        "scratch": {
            "learning_rate": 1.0,
            "epsilon": 0.1,
            "rate_decay": 0.3,
            "epsilon_decay": 0.0,
            "initial_value": 1.0,
        },
    },
    "minigrid-lava": {
        "finetune": {
            "learning_rate": 0.5,
            "epsilon": 0.1,
            "rate_decay": 0.0,
            "epsilon_decay": 0.0,
            "gamma": 0.9,
        },
        "scratch": {
            "learning_rate": 1.0,
            "epsilon": 0.0,
            "rate_decay": 0.0,
            "epsilon_decay": 0.0,
            "gamma": 0.7,
            "initial_value": 0.1,
        },
    },
    "mountain-car": {
        "finetune": {
            "learning_rate": 3e-05,
            "exploration_initial_eps": 0.05,
            "exploration_final_eps": 0.05,
            "n_steps": 8,
            "gamma": 0.99,
            "target_update_interval": 1000,
            "learning_starts": 0,
            "train_freq": 4,
            "gradient_steps": 1,
        }
    },
    "pendulum": {
        "finetune": {"learning_rate": 0.002, "gradient_steps": 1, "gamma": 0.99, "tau": 0.05},
        "scratch": {"learning_rate": 0.003, "gradient_steps": 3, "gamma": 0.99, "tau": 0.05},
    },
    "giant-swing": {
        "finetune": {
            "learning_rate": 0.03,
            "epsilon": 0.05,
            "rate_decay": 0.0,
            "epsilon_decay": 0.0,
            "gamma": 0.9,
        },
        "scratch": {
            "learning_rate": 1.0,
            "epsilon": 0.1,
            "rate_decay": 0.3,
            "epsilon_decay": 0.0,
            "initial_value": 10.0,
        },
    },
}
