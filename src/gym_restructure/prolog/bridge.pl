% The Prolog side of swipl.py. Requests and replies are text; a reply has one line for each goal.
:- module(gym_restructure_bridge, []).
% Rules inherit from this module and it from system, so they see no other user of this Prolog.
:- set_module(base(system)).
:- set_prolog_flag(optimise, true).  % For this file only.
:- set_prolog_gc_thread(false).  % A second thread would not survive a fork.

serve(Text, Reply) :-
    nb_setval(gym_restructure_pause, none),
    setup_call_cleanup(
        open_string(Text, In),
        with_output_to(atom(Reply), catch(serve_all(In), Error, report(Error))),
        close(In)).

serve_all(In) :-
    read_term(In, Request, []),
    (   Request == end_of_file
    ->  true
    ;   handle(Request),
        serve_all(In)
    ).

report(paused) :- !.
report(Error) :-
    ( Error = error(Formal, Context) -> true ; Formal = Error ),
    ( nonvar(Context), Context = culprit(Culprit) -> true ; Culprit = '' ),
    format("~n!~w\t~W~n", [Culprit, Formal, [quoted(true), max_depth(6)]]).

handle(create(Module, Predicates)) :-
    set_module(Module:base(gym_restructure_bridge)),
    forall(member(Predicate, Predicates), dynamic(Module:Predicate)).
handle(clear(Module)) :-
    forall(( current_predicate(Module:Name/Arity),
             functor(Head, Name, Arity),
             predicate_property(Module:Head, dynamic),
             \+ predicate_property(Module:Head, imported_from(_))
           ),
           retractall(Module:Head)).
handle(add(Module, Clause)) :-
    assertz(Module:Clause).
handle(prove(Module, Facts, Query, Calls, Wanted, Limits)) :-
    Limits = limits(_, _, Bytes),
    setup_call_cleanup(
        ( maplist(add_fact(Module), Facts, References),
          maplist(swap_flag, [stack_limit-Bytes, table_space-Bytes, heartbeat-128], Before) ),
        forall(member(Inputs, Calls), answer(Module, Query, Inputs, Wanted, Limits)),
        ( maplist(swap_flag, Before, _), maplist(erase, References) )).

add_fact(Module, Fact, Reference) :-
    assertz(Module:Fact, Reference).

swap_flag(Flag-New, Flag-Old) :-
    ( current_prolog_flag(Flag, Old) -> set_prolog_flag(Flag, New) ; true ).

answer(Module, query(Inputs, Outputs, Goal, Searches), Inputs, Wanted, limits(Inferences, Seconds, Bytes)) :-
    pause_if_slow,
    b_setval(gym_restructure_budget, budget(Seconds, Bytes, _, 0)),
    (   member(Search, Searches),
        ends(Search, findall(Outputs, limit(Wanted, Module:Goal), Answers), Inferences)
    ->  write_answers(Answers)
    ;   throw(resource_error(inferences))
    ).

% After the first goal of a request, the others are answered only for a quarter of a second.
pause_if_slow :-
    get_time(Now),
    nb_getval(gym_restructure_pause, Pause),
    (   Pause == none -> Later is Now + 0.25, nb_setval(gym_restructure_pause, Later)
    ;   Now < Pause -> true
    ;   throw(paused)
    ).

write_answers(Answers) :-
    (   Answers == []
    ->  true
    ;   acyclic_term(Answers), write_length(Answers, _, [max_length(10000000)])
    ->  forall(member(Answer, Answers), ( write_canonical(Answer), write('. ') ))
    ;   throw(answer_too_large)
    ),
    nl.

ends(Search, Goal, Inferences) :-
    b_setval(gym_restructure_search, Search),
    setup_call_cleanup(
        true,
        catch(call_with_inference_limit(Goal, Inferences, Outcome), goes_round_in_circles, fail),
        ( Search = tabling(_) -> abolish_module_tables(gym_restructure_bridge) ; true )),
    Outcome \== inference_limit_exceeded.


% Recursion. Every call of a predicate that could be tabled comes here, with the number of its cycle.

:- meta_predicate recursive(+, 0).
recursive(Cycle, Goal) :-
    b_getval(gym_restructure_search, Search),
    recursive(Search, Cycle, Goal).

recursive(plain, _, Goal) :-
    call(Goal).
% As plain, but given up when a call is the same as one that led to it. Only the first levels are watched.
recursive(watching(Callers), _, Goal) :-
    copy_term_nat(Goal, Copy),
    variant_sha1(Copy, Call),
    (   memberchk(Call, Callers) -> throw(goes_round_in_circles)
    ;   length(Callers, 200) -> b_setval(gym_restructure_search, plain)
    ;   b_setval(gym_restructure_search, watching([Call|Callers]))
    ),
    call(Goal),
    b_setval(gym_restructure_search, watching(Callers)).
% The order of a table differs between processes, so its answers are sorted when they leave their cycle.
recursive(tabling(Current), Cycle, Goal) :-
    (   Current == Cycle
    ->  tabled(Goal)
    ;   findall(Goal, ( b_setval(gym_restructure_search, tabling(Cycle)), tabled(Goal) ), Answers),
        sort(Answers, Sorted),
        member(Goal, Sorted)
    ).

:- table tabled/1.
tabled(Goal) :-
    call(Goal).


% Limits that counting inferences and stack does not enforce: one inference can take long, or make an atom.

:- multifile prolog:heartbeat/0.
prolog:heartbeat :-
    (   nb_current(gym_restructure_budget, Budget),
        Budget = budget(Seconds, Bytes, Start, Next),
        get_time(Now),
        Now > Next  % The statistics take longer than the inferences between two beats.
    ->  Later is Now + 0.005,
        nb_setarg(4, Budget, Later),
        statistics(cputime, Time),
        statistics(atom_space, Space),
        (   var(Start) -> nb_setarg(3, Budget, Time-Space)
        ;   Start = Time0-Space0, Time - Time0 < Seconds, Space - Space0 < Bytes -> true
        ;   nb_setarg(3, Budget, _), throw(resource_error(time))
        )
    ;   true
    ).

counted.

'bounded atom_concat'(A, B, Atom) :- short([A, B], ''), atom_concat(A, B, Atom).
'bounded atomic_list_concat'(Parts, Atom) :- short(Parts, ''), atomic_list_concat(Parts, Atom).
'bounded atomic_list_concat'(Parts, Glue, Atom) :- short(Parts, Glue), atomic_list_concat(Parts, Glue, Atom).

short(Parts, Glue) :-
    aggregate_all(sum(Length),
                  ( is_list(Parts), member(Part, Parts), member(Text, [Part, Glue]),
                    atomic(Text), atom_length(Text, Length) ),
                  Total),
    ( Total =< 20000 -> true ; throw(resource_error(atom)) ).

'bounded is'(In, X, B) :- value(In, B, Y), X = Y.
'bounded <'(In, A, B) :- value(In, A, X), value(In, B, Y), X < Y.
'bounded >'(In, A, B) :- value(In, A, X), value(In, B, Y), X > Y.
'bounded =<'(In, A, B) :- value(In, A, X), value(In, B, Y), X =< Y.
'bounded >='(In, A, B) :- value(In, A, X), value(In, B, Y), X >= Y.
'bounded =:='(In, A, B) :- value(In, A, X), value(In, B, Y), X =:= Y.
'bounded =\\='(In, A, B) :- value(In, A, X), value(In, B, Y), X =\= Y.
'bounded sum_list'(List, Sum) :- must_be(list, List), values(List, Values), sum_list(Values, Sum).
'bounded sumlist'(List, Sum) :- 'bounded sum_list'(List, Sum).
'bounded max_list'(List, Max) :- must_be(list, List), values(List, Values), max_list(Values, Max).
'bounded min_list'(List, Min) :- must_be(list, List), values(List, Values), min_list(Values, Min).

:- meta_predicate 'bounded aggregate_all'(?, 0, -).
'bounded aggregate_all'(Template, Goal, Result) :-
    (   compound(Template),
        Template =.. [Name, Expression|Witness],
        memberchk(Name, [sum, max, min])
    ->  Evaluated =.. [Name, Value|Witness],
        aggregate_all(Evaluated, ( Goal, value(Expression, Value) ), Result)
    ;   memberchk(Template, [count, bag(_), set(_)])
    ->  aggregate_all(Template, Goal, Result)
    ;   domain_error(aggregate, Template)
    ).

value(Culprit, Expression, Value) :-
    (   number(Expression)
    ->  Value = Expression
    ;   catch(value(Expression, Value), error(Formal, _), throw(error(Formal, culprit(Culprit))))
    ).

% Evaluates one operation at a time, on numbers of bounded size, and without a clock or random numbers.
value(Expression, Value) :-
    (   number(Expression)
    ->  Value = Expression
    ;   var(Expression)
    ->  instantiation_error(Expression)
    ;   operation(Expression, Operation),
        ( refused(Operation, Error) -> throw(Error) ; Value is Operation ),
        ( rational(Value, N, D), msb(abs(N) + D) > 4096 -> throw(resource_error(number)) ; true )
    ).

operation(Expression, Operation) :-
    Expression =.. [Name|Arguments],
    values(Arguments, Values),
    Operation =.. [Name|Values].

values([], []).
values([Expression|Expressions], [Value|Values]) :-
    value(Expression, Value),
    values(Expressions, Values).

refused(random(_), not_allowed(random)).
refused(random_float, not_allowed(random_float)).
refused(cputime, not_allowed(cputime)).
refused(realtime, not_allowed(realtime)).
refused(X ** Y, Error) :- refused(X ^ Y, Error).
refused(pow(X, Y), Error) :- refused(X ^ Y, Error).
refused(X ^ Y, resource_error(number)) :- rational(X), rational(Y), \+ memberchk(X, [-1, 0, 1]), abs(Y) > 4096.
