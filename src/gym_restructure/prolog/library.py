"""The built-in predicates that rules may call. None of them reaches outside the proof."""

from collections.abc import Callable

from gym_restructure.prolog.terms import Signature, Struct, Term, Var, arguments, show, signature


def _signatures(text: str) -> frozenset[Signature]:
    return frozenset((name, int(arity)) for name, arity in (item.rsplit("/", 1) for item in text.split()))


CORE = _signatures(
    r"""true/0 fail/0 false/0 !/0 ,/2 ;/2 |/2 ->/2 *->/2 \+/1 ^/2 =/2 \=/2 ==/2 \==/2 </2 >/2 =</2 >=/2 =:=/2
    =\=/2 is/2 =../2 @</2 @>/2 @=</2 @>=/2 =@=/2 \=@=/2"""
)
"""The syntax of Prolog. Any other built-in gives way to facts or rules of the same name."""

# For each argument: how many arguments are added before it is called, or "-" if it is data.
META: dict[Signature, str] = {
    **dict.fromkeys(_signatures(",/2 ;/2 |/2 ->/2 *->/2 forall/2"), "00"),
    **dict.fromkeys(_signatures(r"\+/1 not/1 once/1 ignore/1"), "0"),
    **dict.fromkeys(_signatures("findall/3 bagof/3 setof/3 aggregate_all/3"), "-0-"),
    **dict.fromkeys(_signatures("^/2 limit/2"), "-0"),
    **dict.fromkeys(_signatures("include/3 exclude/3"), "1--"),
    **{("call", n + 1): str(n) + "-" * n for n in range(8)},
    **{("maplist", n + 1): str(n) + "-" * n for n in range(1, 5)},
    ("findall", 4): "-0--",
    ("partition", 4): "1---",
    ("foldl", 4): "3---",
    ("predsort", 3): "3--",
}

BUILT_IN = (
    CORE
    | META.keys()
    | _signatures(
        """var/1 nonvar/1 atom/1 number/1 integer/1 float/1 atomic/1 compound/1 callable/1 is_list/1 ground/1
    compare/3 dif/2 functor/3 arg/3 copy_term/2 term_variables/2 subsumes_term/2 unify_with_occurs_check/2
    between/3 succ/2 plus/3
    name/2 atom_codes/2 atom_chars/2 atom_length/2 atom_number/2 char_code/2 char_type/2
    number_codes/2 number_chars/2
    atom_concat/3 sub_atom/5 atomic_list_concat/2 atomic_list_concat/3 upcase_atom/2 downcase_atom/2
    length/2 member/2 memberchk/2 append/2 append/3 prefix/2 select/3 select/4 selectchk/3 nextto/3 delete/3
    nth0/3 nth1/3 nth0/4 nth1/4 last/2 same_length/2 reverse/2 permutation/2 flatten/2 clumped/2 numlist/3
    sum_list/2 sumlist/2 max_list/2 min_list/2 max_member/2 min_member/2 sort/2 sort/4 msort/2 keysort/2
    is_set/1 list_to_set/2 subset/2 subtract/3 union/3 intersection/3 pairs_keys/2 pairs_values/2
    pairs_keys_values/3 list_to_ord_set/2 ord_memberchk/2 ord_subset/2 ord_subtract/3 ord_union/3
    ord_intersection/3 ord_add_element/3 ord_del_element/3"""
    )
)

# Whatever is not in BUILT_IN is looked up among the facts, so these could not run anyway. They get an
# error, since to treat them as false would hide the reason why a rule never holds.
_SIDE_EFFECTS = _signatures(
    """shell/0 shell/1 shell/2 halt/0 halt/1 process_create/3 consult/1 load_files/2 use_module/1
    ensure_loaded/1 open/4 tell/1 delete_file/1 rename_file/2 make_directory/1 delete_directory/1
    assert/1 asserta/1 assertz/1 retract/1 retractall/1 abolish/1 recorda/2 recordz/2 nb_setval/2 b_setval/2
    write/1 writeln/1 writeq/1 print/1 nl/0 format/1 format/2 format/3 sleep/1 repeat/0 catch/3 throw/1 :/2
    read_file_to_string/3 setenv/2 getenv/2 thread_create/3 set_prolog_flag/2 random/1 random_between/3"""
)
_LAMBDAS = (">>", "\\")


def has_side_effects(goal: Term) -> bool:
    if signature(goal) == ("open", 3):  # Also a natural name for a fact.
        return goal.args[1] in ("read", "write", "append", "update")
    return signature(goal) in _SIDE_EFFECTS


def map_calls(goal: Term, is_built_in: Callable[[Signature], bool], change: Callable[[Term], Term]) -> Term:
    """Apply `change` to every goal that `goal` calls, inside meta-calls too.

    It may rename a goal and put arguments in front. A disjunction it may rewrite.
    """
    if isinstance(goal, Var):
        raise ValueError(f"A rule calls the variable {show(goal)}; name the predicate that it calls.")
    key = signature(goal)
    if key[0] in _LAMBDAS and key[1]:
        raise ValueError(f"A rule calls a lambda, written with {key[0]}; define a predicate for it instead.")
    if key in META and is_built_in(key):
        args = []
        for argument, added in zip(goal.args, META[key], strict=True):
            if added == "0" or (added != "-" and isinstance(argument, Var)):
                argument = map_calls(argument, is_built_in, change)
            elif added != "-":
                given = arguments(argument)
                whole = Struct(signature(argument)[0], given + (Var("_"),) * int(added))
                called = map_calls(whole, is_built_in, change)
                kept = called.args[: -int(added)]
                argument = Struct(called.functor, kept) if kept else called.functor
            args.append(argument)
        goal = Struct(goal.functor, tuple(args))
    return change(goal)
