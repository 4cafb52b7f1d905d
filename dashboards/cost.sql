-- Training time by group. A trial's seconds are its pack's, divided by the pack size.
SELECT run, "group", count(*) AS trials, sum(seconds)::DECIMAL(18, 1) AS seconds,
    (1000 * sum(seconds) / nullif(sum(steps), 0))::DECIMAL(18, 2) AS ms_per_step
FROM leaderboard
GROUP BY ALL
ORDER BY run, seconds DESC;
