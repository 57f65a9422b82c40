"""Every setting of `repair`'s search. None bears on whether a verdict is true: see `verifier.py` for that."""

from dataclasses import replace

from gym_restructure import ilp

# The race.
MEASURING_SHARE = 0.25
"""The steps that measuring imperfect fixes gets, for each step of the proposer whose turn it would be."""
RESERVE = 0.25
"""The largest share of the budget that is kept back for choosing among imperfect fixes."""
LEAST_TIME_RESERVE = 0.06
"""The share of a time limit that a climb in the twin leaves, however quick the real env is."""
PATIENCE, GRACE_STEPS = 2.5, 5000
"""The search ends after this many times the steps at which it last improved, and some more."""
MARKED_GAIN = 0.03
"""A relative gain below this is no improvement."""
SIZE_COST = 0.1
"""The share of its gain that a large fix gives up to one of a single term. One of two terms gives up half."""

# Judging a fix.
PRIOR_EPISODES, INHERITED_EPISODES = 2.0, 20.0
"""For how many episodes a prediction counts, and at most the record of a fix that it supersedes."""
EPISODES_TO_SHOW = 8
"""So many of each policy put a gain of one standard deviation two standard errors from zero."""
BAD_LUCK = 1.5
"""In standard errors: how far a fix may trail the old policy, if its scores were expected to vary."""
SCREENING_EPISODES = 2
"""A fix's first episodes may be given up in a loop, and are no part of its test."""
RUN_STEPS, RUN_EPISODES, LEAST_EPISODES, LEAST_RETURNS = 1000, 35, 8, 3
"""An imperfect fix is known well after so many steps or episodes, and no fewer than the last two."""
DOUBT_FACTOR = 4
"""It gets this many times as many while its gain over the old policy is in doubt."""
EPISODES_A_TERM = 10
"""Where episodes are cheap, a verified fix gets this many for each of its terms."""
NO_SIGN_OF_GAIN = 0.15
"""With a higher p-value after `LEAST_EPISODES`, a fix is not handed over."""
MOST_REFUSALS = 25
"""A session ends after this many refused requests in a row."""
COMPARING_SHARE = 0.15
"""The steps spent on the old policy from a verified fix's starts, as a share of the fix's."""
MAX_HARM, OFTEN_FAILS = 0.01, 0.8
"""The share of working starts that a fix may lose, and the success rate below which it may lose none."""
LOOP_VISITS, ENDLESS_STEPS = 3, 1000

# Corrections.
CORRECTION_SCALES = (1.0, 0.3, 2.0)
LARGEST_AMOUNT = 8
SHORT_EPISODES, SHORTEST_EPISODE = 16, 50
"""Where the first steps tell enough, this many short episodes make a whole one. The second is in steps."""
PAST_THE_FALL = 1.5
MAX_REWIRED, MAX_CORRECTED = 12, 512
"""The most actions that are swapped, and the most components of an observation that are corrected."""
LEAST_CELLS, MOST_CELLS, MOST_SYMBOLS = 9, 4096, 12
"""A Box is a grid of symbols if it has so many cells, with at most so many different contents."""
RELABELLING_ROUNDS, RELABELLED_FAILURES, PROMISE_RATIO = 3, 8, 2
"""A relabelling is rated on so many failures, and played unless another promises so many times more."""
CONDITIONED_FIXES, CONDITION_ROUNDS = 2, 12
CONDITIONS = ilp.Settings(noise=None, min_confidence=0.8, ungeneralised="drop", max_rules=2, nodes=300)

# Tuning corrections together.
TUNING_SCALE, TUNING_STEP, TUNING_LENGTHS = 0.6, 1.0, (3.0, 1.5)
"""The unit of each amount. In those units: a usual change, and the kernels' length scales."""
TUNING_NOISES, ADDITIVE_VARIANCE = (0.03, 0.1, 0.25, 0.6), 0.1
TERM_COST, WORTH_PROPOSING, OPTIMISM = 0.05, 0.3, 0.6
"""In standard deviations of the merits seen."""
NEIGHBOURS, MOST_TUNING_EPISODES, EPISODES_A_START, PAST_THE_BEST = 60, 200, 4, 2.5

# Replacing actions, where luck plays a part.
REPLACING_PASSES = (1.5, 0.5), (2.5, 1.0), (3.5, 2.0)
"""For each: the standard deviations in an upper bound, and the price of a step."""
REPLACEMENT_AMOUNT, LEADING_ORDERS, MOST_REPLACING_EPISODES = 3.0, 4, 400
"""The first is in the units of `TUNING_LENGTHS`."""
USAGE_POWER = 0.25
"""Replacing an action is taken to matter as its share of the steps does, to this power."""

# A predictor from real steps.
LONGEST_DELAY, FRUITLESS_PREDICTORS, PRICE_WITH_A_CLUE = 6, 6, 0.25
LEAST_NETWORK_STEPS, REAL_PREDICTOR_SAMPLES = 600, 120_000
"""From fewer steps it is linear. A network is trained after each try, on so many samples."""
WARM_UP_HEAT, WARM_UP_PATIENCE, MOST_WARM_UPS = 2, 3, 12
"""Early predictors play as long as in this heat of the corrections, until so many in a row bring no gain."""

# The shield.
SHIELD_EPISODES, SHIELD_EXPLORATION, MOST_SHIELD_STEPS = 30, 0.25, 20_000
"""The fewest episodes between fits, the share of random actions in half of them, and the steps fitted."""
SHIELD_SIZE = 20, 256
"""Its trees, and the most leaves of each."""
RISK_STEPS, RISK_DISCOUNT, RISK_MARGIN = 3, 0.8, 0.1

# Clues.
DEAD_BANDS, OFFSETS = (0, 0.6, 25), (-2.25, 2.25, 6)
"""The grids that are scanned: in half-ranges of the action, and in standard deviations of the component."""
CRITIC_STEPS, MOST_CRITIC_STEPS, FALL_SHARE = 600, 1000, 1 / 3
"""The critic is checked on between so many steps, without this last part of an episode that ends."""
ERROR_TRACE, MOST_CLUES = 0.8, 3
STRONG_CLUE, CLUE_STEP = 0.2, 1.35
"""An offset that takes this share off the critic's error has a price of 1. Amounts grow by the second."""

# A step by the critic.
CRITIC_PACE, LARGEST_ERROR = (0.3, 0.1), 4
"""The step's damping and Kullback-Leibler divergence. Errors are clipped at so many standard deviations."""
STEADYING_STEPS = 150, 450
"""The noisy steps of a round: before a look for a delay, and after it."""
STEADYING_PRICES, STEADYING_AMOUNTS = (0.1, 0.5, 2.0), (1, 1.7, 3)

# The residual on real steps.
REAL_UPDATE_STEPS, SETBACKS, GRADIENT_PRICE = 600, 4, 1.0
MAX_INPUTS = 1000

# The policy gradient.
EXPLORATION = 0.17
"""The noise on each output, in half-ranges of the action."""
LEAST_CORRELATION, DECISIONS_AN_EPISODE, CHOICES_A_HOLD = 0.2, 16, 5
"""Noise is held for as long as the inputs stay so correlated, but is drawn so often in a usual episode."""
DISCOUNT_STEPS, TRACE_HOLDS, CRITIC_TRACE = (20, 13), 6, 0.95
"""1 / (1 - gamma) is so many steps, and so many holds more. 1 / (1 - lambda) is so many holds."""
TWIN_PACE, REAL_PACE = (0.003, 0.01), (0.008, 0.3)
"""An update's Kullback-Leibler divergence, over the root of the number of draws; and its damping."""
CHOICE_REACH, CHOICE_PACE = 2.25, (0.00075, 0.01)
"""For discrete actions: the unit of a score, in leads of the old choice; and the pace in a twin. A choice
flips whole, so more noise or longer steps mostly teach a fix to put up with its own mistakes."""
AVERAGING = 0.3
CRITIC_UNITS, HIDDEN_UNITS, GRADIENT_STEPS = 384, 256, 4800
"""The last is the fewest steps behind an update."""

# The search in a regression model. Work is counted in simulated steps, about two million a second.
MODEL_WORK, MOST_WORK, LEAST_WORK = (24e6, 12e6), 10e6, 3e5
"""For the first model and the second in all, and at most and at least for one search."""
PROBE_STEPS, SCOUTING_STEPS, STARTS = 120, 300, 200

# Exploring, where states recur.
BLAME_FADE = 0.7
"""The share of a step's blame that falls on the step before it."""
UNTRIED_TRUST = 0.7
"""The chance of success granted to the current policy where it has not been tried."""
LEAST_BLAME = 0.02
"""Every failing state is this suspect, so that nothing stays untried when all else has failed."""
NOISY_SAMPLES = 8
"""How many more times an action is tried in a blamed state, if all outcomes are random."""
WORTHWHILE = 1.04
"""With noise there is always something to try. It must promise this many times the route's value."""
NEARBY_STATES, FULL_PLAN_EVERY = 64, 15
RETRIES = 6
MOST_REPEATS = 3
FRUITLESS_ROUNDS = 4
MOST_SAMPLES_IN_VAIN = 4
PROMPT_INDUCTIONS = 15
PLANNED_STATES = 3000
PLANNED_STARTS = 300
MANY_ACTIONS = 32
"""Past this many, a plan weighs only the actions that differ, and only so many of the untried."""
LEAST_DEPARTURE_GAIN = 0.004
"""With noise, a departure is dropped unless it adds this much to the chance of success."""
RECENT_EPISODES = 200
DEVIATION_STEPS = 2
"""Leaving the old policy costs as much as this many steps, so it is done only for a real gain."""
GUESS_WEIGHT = 8
"""A guess counts as much as this many tries."""
MAX_EFFECTS, GUESSED_STATES = 40, 1000
# The chance that an effect is not blocked, before any try, if it leads to a known state and if not.
OPEN_TO_KNOWN, OPEN_TO_UNKNOWN = 0.8, 0.4
MAX_COORDINATES = 8

# Learning rules from what worked.
MAX_RULES = 8
# Rules are learned from at most this many of the latest demonstrations, which bounds the computing.
MAX_FIXES, MAX_KEEPS = 60, 600
EXACT_RULES = ilp.Settings(clause_length=5, nodes=2000, ungeneralised="drop", max_rules=2 * MAX_RULES)
TRIES_PER_FAILURE = 12
BLIND_EPISODES, HIGHEST_PRICE = 60, 5
"""About how many episodes a search with no model needs before it finds anything, and how many times more."""
# One success does not show that every other action on the way was wrong, so a few conflicts may pass.
TOLERANT_RULES = replace(EXACT_RULES, noise=None, min_confidence=0.6, miss_cost=3.0, nodes=500)

# Climbing on real episodes.
SUSPECTS = 50
RETURN_WEIGHT = 0.2
"""What one standard deviation of return is worth beside a success. Return tells failures apart."""
VARIANT_PRIOR = 3
"""A variant is presumed to do as the others do, as firmly as if that had been seen this often."""

# The regression model.
MAX_DEGREE = 5
MAX_MONOMIALS = 800
MAX_TERMS = 30
PRECISION = 1e-3
"""An error this small, relative to the target's spread, is not worth another term."""
MAX_TRANSITIONS = 2500
NEAR = 0.5
"""In standard deviations: how far an observed exception, or a fatal spot, is taken to reach."""
FEW_COMPONENTS = 4
END_REGIONS = ilp.Settings(ungeneralised="drop", max_rules=8, nodes=300)
MAX_COMPONENTS = 64
MAX_CHOICES = 16
MAX_HORIZON = 1000
MAX_ERROR = 1.5
CAUTION_NOISE = 0.03
# In rows stepped: the cost of a batched step however small, of making a candidate, and of judging a run.
STEP_OVERHEAD, CANDIDATE_OVERHEAD, RUN_OVERHEAD = 300, 250, 10
MAX_QUESTIONS = 30_000
QUESTIONS_AT_ONCE = 3000

# Evolving rules in it.
MAX_EVOLVED_RULES = 6
MAX_GAIN = 6
"""In half-ranges of the action per standard deviation of an input. Higher gains make motors chatter."""
# Taken off a success worth 1: for each rule, each number in one, a working start lost, and one disturbed.
RULE_COST, NUMBER_COST, HARM_COST, MEDDLING_COST = 0.01, 0.001, 2.0, 0.03
CHILDREN, FINALISTS, SURVIVORS = 120, 8, 4
SCREENING_STARTS, FIRST_STARTS, MAX_STARTS = 6, 24, 96
GOOD_ENOUGH = 0.97
STALLED_GENERATIONS = 3
"""Generations without a gain before the search rests. It is doubled while starts still fail."""

# The twin.
DIAGNOSIS_STEPS, MOST_DIAGNOSIS_STEPS = 100, 400
"""The real steps taken at a time for a diagnosis, and at most before a fix is sought."""
REFIT_GROWTH = 1.5
"""When a refit has brought no new fix, the next waits for this many times the real steps."""
SLOW_FIT_SECONDS, MOST_SLOW_FAILURES = 60.0, 2
"""The twin is given up after so many fits that each took longer, and found no cause to trust."""
TARGET_SLACK = 0.1
"""The default target lies this share below the old policy's return in the old env."""
NEAR_ENOUGH = 0.05
"""The climb ends when all but this share of the lost return is regained in the twin."""
TWIN_LEVEL = 0.985
CLIMB_SHARES = (0.15, 0.85)
"""The share of the free steps left that one climb may take: in a doubtful twin, and in a trusted one."""
SEARCH_SHARES = (0.025, 0.4, 0.85)
"""Of those, the share for the search that needs no simulator: before a residual, else, and in a slow twin."""
VALIDATION_STEPS, VALIDATION_EPISODES = 4000, ((4, 32), (32, 128))
"""What a fix is scored on in the twin: so many steps, within so many episodes of return, or of success."""
SLOW_VALIDATION_STEPS = 600
LONGEST_FREE_EPISODE = 10_000
STEPS_BEFORE_WORKERS, STEPS_WORTH_SENDING = 60_000, 2000
DEAD_GAIN = 0.05
"""A motor or a sensor with less gain than this has no useful inverse."""
FREE_BUDGET, FREE_SECONDS = 1_100_000, 240.0
"""The default free steps, and in a slow simulator about how long they should take instead."""
QUICK_STEP_SECONDS, SLOW_STEP_SECONDS = 4e-5, 5e-4
"""A simulator is slow past the second. Any other counts as the first, which keeps its results repeatable."""
SIDE_BY_SIDE = 8
"""The episodes that share a call of the policy."""
SHORT_HORIZON, WHOLE_EVERY = 300, 5
"""Where episodes never end early, they are cut to so many steps, but for every so many updates."""
STEPS_BETWEEN_CHECKS, STALLED_STEPS = 30_000, 200_000
"""A residual is scored so often. A network is left after so many with no gain."""
LINEAR_GAP_LEFT = 0.5
"""A linear residual gives way to a network once a check leaves more than this share of the gap to the aim."""
LEARNING_SECONDS, LEAST_TRAINING_STEPS, TRAINING_STAGES, WARM_UP_STEPS = (8e-3, 6e-4), 5000, 10, 500
"""The first is about how long learning from a step takes, off-policy and on-policy."""
FINETUNING_EPSILON = 0.1
TABLE_FINETUNING = {
    "learning_rate": 0.3,
    "rate_decay": 0.0,
    "epsilon": FINETUNING_EPSILON,
    "epsilon_decay": 0.0,
}
"""A trained agent has stopped exploring and barely moves, and SB3 would start exploring at 1 again."""
TABLE_RATES, TABLE_STAGES = (0.1, 0.03, 0.3) * 2, (200, 15_000, 14)
"""The learning rate of each run, and its stages: the steps of the first and the last, and how many."""
PREDICTOR_STEPS, PREDICTOR_SAMPLES, PREDICTOR_NOISE = 12_000, 500_000, 0.3
"""For each round of training: the new steps, the samples learned from, and the most noise on actions."""
PREDICTOR_ROUNDS, PREDICTOR_STAGES, RECENCY = 6, 24, 1.7
"""The density of its samples grows with their place to the power of the last, less 1."""
FRUITLESS_NETWORKS = 2
"""Training ends after so many rounds in a row that beat no earlier predictor."""
PREDICTOR_LAYERS, PREDICTOR_RATE, PREDICTOR_DECAY = (128, 128), 2e-3, 1e-2
