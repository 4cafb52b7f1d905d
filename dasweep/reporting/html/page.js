const getElement = (selector) => document.querySelector(selector);

// A chart is drawn when it first comes near the viewport.
const observer = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    const { data, layout } = JSON.parse(target.dataset.figure);
    Plotly.newPlot(target, data, layout, { responsive: true, displayModeBar: false });
    observer.unobserve(target);
  }
}, { rootMargin: "5000px" });
document.querySelectorAll(".chart").forEach((chart) => observer.observe(chart));

function showSelectedTask() {
  const selectedIndex = getElement("#task")?.selectedIndex ?? 0;
  document.querySelectorAll(".task").forEach((section, index) => {
    section.hidden = index !== selectedIndex;
  });
}
getElement("#task")?.addEventListener("change", showSelectedTask);
showSelectedTask();

const { columns, data: trials } = LEADERBOARD;
const MAX_ROW_COUNT = 1000;
const PERCENT_COLUMN = /^(source_accuracy|target_(accuracy|balanced_accuracy|macro_f1|roc_auc))$/;
const TEXT_COLUMNS = new Set(["task", "trial", "error"]);

function formatCell(value, column) {
  if (typeof value === "boolean") return value ? "yes" : "";
  if (typeof value !== "number") return value ?? "";
  if (PERCENT_COLUMN.test(column)) return (100 * value).toFixed(2);
  if (column === "score") return value.toFixed(4);
  return String(Number.isInteger(value) ? value : +value.toPrecision(3));
}

function renderLeaderboard() {
  const terms = getElement("#filter").value.toLowerCase().split(" ");
  const matches = trials.filter((trial) => {
    if (getElement("#picked-only").checked && !trial[columns.indexOf("picked")]) return false;
    const text = trial.filter((value) => typeof value === "string").join(" ").toLowerCase();
    return terms.every((term) => text.includes(term));
  });
  const body = getElement("#leaderboard tbody");
  body.replaceChildren();
  for (const trial of matches.slice(0, MAX_ROW_COUNT)) {
    const row = body.insertRow();
    trial.forEach((value, index) => {
      const cell = row.insertCell();
      cell.textContent = formatCell(value, columns[index]);
      cell.classList.toggle("text", TEXT_COLUMNS.has(columns[index]));
    });
  }
  getElement("#row-count").textContent = `${body.rows.length} of ${trials.length} trials`;
}

columns.forEach((name, index) => {
  const header = getElement("#leaderboard thead tr").appendChild(document.createElement("th"));
  header.appendChild(document.createElement("button")).textContent = name;
  header.classList.toggle("text", TEXT_COLUMNS.has(name));
  header.onclick = () => {
    const sign = header.ariaSort === "descending" ? 1 : -1;
    for (const other of header.parentNode.children) other.ariaSort = null;
    header.ariaSort = sign > 0 ? "ascending" : "descending";
    trials.sort((first, second) => {
      const [a, b] = [first[index], second[index]];
      return (a === null) - (b === null) || sign * ((a > b) - (a < b));
    });
    renderLeaderboard();
  };
});
getElement("#filter").oninput = getElement("#picked-only").onchange = renderLeaderboard;
renderLeaderboard();
