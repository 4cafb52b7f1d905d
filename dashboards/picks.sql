-- Each group's trial with the best label-free score, for each task and seed.
SELECT run, task, seed, trial, score, source_accuracy,
    COLUMNS('^target_(accuracy|balanced_accuracy|macro_f1|roc_auc)$')
FROM leaderboard
WHERE picked
ORDER BY run, task, seed, score DESC;
