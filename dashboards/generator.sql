-- CUDA's trials by the type of their fakes, and by the generator's learning rate in powers of ten.
SELECT
    if(param_target_fakes_weight + param_source_fakes_weight > 0, param_fakes, 'none') AS fakes,
    if(fakes = 'generator', '1e' || floor(log10(param_generator_lr))::INTEGER, NULL) AS lr_from,
    count(DISTINCT task) AS tasks, count(*) AS trials, avg(score) AS score,
    avg(target_accuracy) AS target_accuracy
FROM leaderboard
WHERE method = 'cuda' AND status = 'complete'
GROUP BY ALL
ORDER BY ALL;
