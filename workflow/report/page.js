// The page: the figures of one experiment, model and data set at a time.

const DRAW = { intervals: intervalTable, table: plainTable, rows: searchTable, sentences, lines: charts, bars: charts };
const COLOURS = [
  "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#6a3d9a", "#8c6d31",
  "#b2182b", "#7f9a00", "#5f7fa8", "#e7298a", "#00b8c4", "#a58cf0", "#2f7d4f", "#f4a08a",
];
const UNEDITED = "#8a94a3";

function rowsOf(group, name) {
  const { columns } = content.figures[name];
  return (group.rows[name] ?? []).map((row) => Object.fromEntries(columns.map((column, index) => [column, row[index]])));
}

function drawFigure(name, figure, rows, editors) {
  const kept = (place.figures[name] ??= {});
  const sql = element("details", {}, element("summary", {}, "SQL"), element("pre", {}, figure.sql));
  sql.open = kept.open;
  sql.ontoggle = () => {
    kept.open = sql.open;
    remember();
  };
  return element(
    "figure", { id: name },
    element("figcaption", {}, element("h3", {}, figure.title), element("p", { class: "meaning" }, figure.meaning)),
    rows.length ? DRAW[figure.kind](figure, rows, editors, kept) : element("p", { class: "missing" }, figure.missing),
    sql,
  );
}

function show(group) {
  const [experiment, model, dataset] = group.names;
  const leaders = rowsOf(group, "leaderboard");
  const editors = new Map();
  for (const { editor, collapsed, untrained } of leaders) {
    const colour = editor === "unedited" ? UNEDITED : COLOURS[(editors.size + COLOURS.length - 1) % COLOURS.length];
    if (!editors.has(editor)) editors.set(editor, { colour, collapsed, untrained });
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
    ...[...sections].map(([id, section]) => element("a", { href: addressOf(group, id) }, section.firstChild.textContent)));
}

// The address names the group and the section, so that it can be passed on. The history's entry holds the rest.
let place = {};
let shown = null;

function addressOf({ names: [experiment, model, dataset] }, section) {
  return `#${new URLSearchParams({ experiment, model, dataset, ...(section && { section }) })}`;
}

function sectionAsked() {
  const text = location.hash.slice(1);
  return document.getElementById(new URLSearchParams(text).get("section") ?? text);
}

function remember() {
  history.replaceState({ ...place, scroll: scrollY }, "");
}

function arrive() {
  const asked = new URLSearchParams(location.hash.slice(1));
  const names = ["experiment", "model", "dataset"].map((key) => asked.get(key));
  const group = content.groups.find((each) => each.names.every((name, index) => name === names[index])) ?? content.groups[0];
  if (history.state || group !== shown) {
    place = { figures: history.state?.figures ?? {} };
    chooser.selectedIndex = content.groups.indexOf(group);
    show((shown = group));
  }
  if (history.state) scrollTo(0, history.state.scroll);
  else sectionAsked()?.scrollIntoView();
  if (!names[0]) history.replaceState(null, "", addressOf(group, sectionAsked()?.id));  // the next report may open on another
  remember();
}

const chooser = document.querySelector("header select");
chooser.append(...content.groups.map(({ names }) => element("option", {}, `${names[0]}: ${names[1]} on ${names[2]}`)));
chooser.hidden = content.groups.length < 2;
chooser.onchange = () => (location.hash = addressOf(content.groups[chooser.selectedIndex]));
if (content.groups.length) {
  history.scrollRestoration = "manual";  // the browser would scroll before the figures are there
  let resting;
  addEventListener("scroll", () => {  // browsers limit how often the entry may change
    clearTimeout(resting);
    resting = setTimeout(remember, 100);
  });
  for (const event of ["input", "change", "click", "beforeunload"]) addEventListener(event, remember);
  addEventListener("popstate", arrive);
  document.querySelector("nav").onclick = ({ target }) => {  // a link to the present address makes no new entry
    if (target.hash === location.hash) setTimeout(() => sectionAsked()?.scrollIntoView());
  };
  arrive();
} else {
  document.querySelector("h1").textContent = "No run has finished yet";
}
