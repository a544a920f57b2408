// Charts: a grid of panels, each with a trace for every editor. Rows have editor, x, y, and perhaps low and high.

// Plotly reads a little HTML in its labels.
const escaped = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll("%", "&#37;");

// These show on a light page, on a dark one and on paper.
const [GREY, RULE, GRID] = ["#79859a", "#79859a80", "#79859a26"];

function trace(figure, rows, editor, { colour }, panel) {
  const values = (name) => rows.map((row) => Number(row[name]));
  const y = values(figure.y);
  const common = {
    y,
    name: escaped(editor),
    hovertemplate: `%{y:,.${content.names[panel]?.digits ?? 2}f}${"n" in rows[0] ? " of %{customdata}" : ""}`,
    customdata: values("n"),
    error_y: "low" in rows[0] && {
      array: values("high").map((high, index) => high - y[index]),
      arrayminus: values("low").map((low, index) => y[index] - low),
      color: figure.kind === "bars" ? GREY : `${colour}80`,
      thickness: 1.2,
      width: 0,
    },
  };
  if (figure.kind === "bars") return { ...common, type: "bar", x: rows.map((row) => titleOf(row[figure.x])), marker: { color: colour } };
  const total = values("n").reduce((sum, n) => sum + n);
  return {
    ...common,
    x: values(figure.x),
    mode: rows.length > 40 ? "lines" : "lines+markers",
    line: { color: colour, width: figure.diagonal ? 1 : 2, dash: editor === "unedited" ? "dot" : "solid" },
    marker: { size: figure.diagonal ? values("n").map((n) => 4 + 20 * Math.sqrt(n / total)) : 6, opacity: 0.85 },
    cliponaxis: false,
  };
}

function layout(figure, rows, panel) {
  const axis = { gridcolor: GRID, zerolinecolor: RULE, fixedrange: true, automargin: true, ticklabelstandoff: 6 };
  const from = figure.diagonal ? { range: [-0.04, 1.04] } : { rangemode: "tozero" };
  const label = (name) => ({ text: name ? titleOf(name) : "", standoff: 6, font: { size: 12 } });
  const ys = rows.map((row) => row[figure.y]).filter(Number.isFinite);
  const wide = panel === "perplexity" && ys.some((y) => y > 20 * ys[0]);  // one collapsed run would flatten the rest
  return {
    height: figure.diagonal ? 320 : 230,
    margin: { l: 40, r: 12, t: 12, b: 30 },
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: GREY },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    hoverlabel: { bgcolor: "white", font: { color: "#1c2430" } },
    showlegend: false,
    hovermode: figure.diagonal ? "closest" : "x unified",
    xaxis: { ...axis, ...from, showgrid: false, zeroline: false, title: label(figure.kind !== "bars" && figure.x) },
    yaxis: { ...axis, ...from, type: wide ? "log" : "linear", title: label(figure.diagonal && figure.y) },
    shapes: figure.diagonal ? [{ type: "line", x0: 0, y0: 0, x1: 1, y1: 1, layer: "below", line: { color: RULE, width: 1 } }] : [],
  };
}

function charts(figure, rows, editors) {
  const shown = [...editors].filter(([editor]) => rows.some((row) => row.editor === editor));
  const panels = figure.panel ? figure.panels.filter((name) => rows.some((row) => row[figure.panel] === name)) : [figure.y];
  const grid = panels.map((panel) => {
    const own = rows.filter((row) => !figure.panel || row[figure.panel] === panel);
    const traces = shown.flatMap(([editor, look]) => {
      const points = own.filter((row) => row.editor === editor);
      return points.length ? [trace(figure, points, editor, look, panel)] : [];
    });
    const chart = element("div", { class: "chart", role: "img", "aria-label": `${figure.title}: ${titleOf(panel)}` });
    const looks = layout(figure, own, panel);
    chart.style.height = `${looks.height}px`;
    // Drawn once it is in the page and has a width, and one at a time, so that the tables do not wait.
    setTimeout(() => chart.isConnected && Plotly.newPlot(chart, traces, looks, { displayModeBar: false, responsive: true }));
    return element("div", {}, element("h4", {}, titleOf(panel)), chart);
  });
  const legend = shown.map(([editor]) => element("span", {}, editorName(editor, editors)));
  return element("div", {}, element("div", { class: "legend" }, legend), element("div", { class: "panels" }, grid));
}
