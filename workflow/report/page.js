// The page: the figures of one experiment, model and data set at a time.

const DRAW = { intervals: intervalTable, table: plainTable, facts: factTable, lines: charts, bars: charts };
const COLOURS = [
  "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#6a3d9a", "#8c6d31",
  "#b2182b", "#7f9a00", "#1c2430", "#e7298a", "#00b8c4", "#a58cf0", "#14532d", "#f4a08a",
];
const UNEDITED = "#8a94a3";

function rowsOf(group, name) {
  const { columns } = content.figures[name];
  return (group.rows[name] ?? []).map((row) => Object.fromEntries(columns.map((column, index) => [column, row[index]])));
}

function drawFigure(name, figure, rows, editors) {
  return element(
    "figure", { id: name },
    element("figcaption", {}, element("h3", {}, figure.title), element("p", { class: "meaning" }, figure.meaning)),
    rows.length ? DRAW[figure.kind](figure, rows, editors) : element("p", { class: "missing" }, figure.missing),
    element("details", {}, element("summary", {}, "SQL"), element("pre", {}, figure.sql)),
  );
}

function show(group) {
  const [experiment, model, dataset] = group.names;
  const leaders = rowsOf(group, "leaderboard");
  const editors = new Map();
  for (const { editor, collapsed } of leaders) {
    const colour = editor === "unedited" ? UNEDITED : COLOURS[(editors.size + COLOURS.length - 1) % COLOURS.length];
    if (!editors.has(editor)) editors.set(editor, { colour, collapsed });
  }
  document.title = `${experiment}: factflow report`;
  document.querySelector("h1").textContent = experiment;
  document.querySelector(".about").textContent = `${model} after ${number(leaders[0].edits, "edits")} edits from ${dataset}`;
  document.querySelector(".alarm").hidden = !leaders.some((row) => row.collapsed);

  const sections = new Map();
  for (const [name, figure] of Object.entries(content.figures)) {
    const rows = rowsOf(group, name);
    if (!rows.length && !figure.missing) continue;
    const id = `${figure.section.toLowerCase()}-section`;
    if (!sections.has(id)) sections.set(id, element("section", { id }, element("h2", {}, figure.section)));
    sections.get(id).append(drawFigure(name, figure, rows, editors));
  }
  document.querySelectorAll(".chart").forEach((chart) => Plotly.purge(chart));
  document.querySelector("main").replaceChildren(...sections.values());
  document.querySelector("nav").replaceChildren(
    ...[...sections].map(([id, section]) => element("a", { href: `#${id}` }, section.firstChild.textContent)));
}

const chooser = document.querySelector("header select");
chooser.append(...content.groups.map(({ names }) => element("option", {}, `${names[0]}: ${names[1]} on ${names[2]}`)));
chooser.hidden = content.groups.length < 2;
chooser.onchange = () => show(content.groups[chooser.selectedIndex]);
if (content.groups.length) show(content.groups[0]);
else document.querySelector("h1").textContent = "No run has finished yet";
