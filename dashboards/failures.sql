-- Failed trials with their error or traceback.
SELECT run, task, trial, param_lr, error
FROM leaderboard
WHERE status = 'failed'
ORDER BY ALL;
