% Lets Aleph learn thresholds on the type `number`. It calls these with the values that the positives and the
% negatives give a variable, and gets the bound with the highest information gain.
:- modeb(1, number_below(+number, #number)).
:- modeb(1, number_at_least(+number, #number)).
:- lazy_evaluate(number_below/2).
:- lazy_evaluate(number_at_least/2).

number_below([Positives, Negatives], Bound) :- !, threshold_best(below, Positives, Negatives, Bound).
number_below(Value, Bound) :- ( var(Bound) -> Bound is Value + 1 ; Value < Bound ).

number_at_least([Positives, Negatives], Bound) :- !, threshold_best(at_least, Positives, Negatives, Bound).
number_at_least(Value, Bound) :- ( var(Bound) -> Bound = Value ; Value >= Bound ).

threshold_best(Side, Positives, Negatives, Bound) :-
    findall(Value-Hit, ( member(Value, Positives), Hit = 1 ; member(Value, Negatives), Hit = 0 ), Pairs),
    keysort(Pairs, Rising),
    ( Side == below -> Ordered = Rising ; reverse(Rising, Ordered) ),
    length(Positives, Hits),
    length(Pairs, All),
    Hits > 0,
    Prior is Hits / All,
    findall(Loss-Cut, threshold_cut(Ordered, 0, 0, Prior, Loss, Cut), Cuts),
    keysort(Cuts, [Least-Bound|_]),
    Least < 0.

threshold_cut([Value-Hit, Next-NextHit|Rest], Hits0, All0, Prior, Loss, Cut) :-
    Hits is Hits0 + Hit,
    All is All0 + 1,
    (   Value =\= Next,
        Hits > 0,
        Loss is -Hits * log(Hits / All / Prior),
        Cut is Value / 2 + Next / 2
    ;   threshold_cut([Next-NextHit|Rest], Hits, All, Prior, Loss, Cut)
    ).
