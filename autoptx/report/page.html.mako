## Every expression is escaped: see `default_filters` in page.py.
<%!
from autoptx.report.winners import baseline_table, describe_problem, winner_notes, winner_table
from autoptx.text import format_span, printable
from autoptx.version import __version__
%>\
<%def name="table(headings, rows)">\
<% classes = ["right" if heading.startswith(">") else "" for heading in headings] %>\
<div class="scroll"><table>
<thead><tr>
% for heading, kind in zip(headings, classes):
<th class="${kind}">${heading.lstrip(">")}</th>
% endfor
</tr></thead>
<tbody>
% for row in rows:
<tr>
% for cell, kind in zip(row, classes):
<td class="${kind}">${cell}</td>
% endfor
</tr>
% endfor
</tbody>
</table></div>
</%def>\
<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>autoptx report</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 940px; margin: 2em auto; padding: 0 1em; }
h1 { margin-bottom: .2em; }
h2 { margin: 0; overflow-wrap: anywhere; }
section { border-top: 1px solid #c9d1db; margin-top: 2em; padding-top: 1.2em; }
p { margin: .4em 0; }
a { color: #1f5fa8; }
.quiet, figcaption { color: #566274; font-size: 13px; }
.alarm { color: #b3261e; font-weight: 600; }
.scroll { overflow-x: auto; margin: .8em 0; }
table { border-collapse: collapse; width: 100%; font-size: 14px; font-variant-numeric: tabular-nums; }
th, td { text-align: left; padding: .25em .6em; }
th { border-bottom: 1px solid #c9d1db; white-space: nowrap; }
tbody tr:nth-child(even) { background: #f4f6f9; }
.whole { white-space: nowrap; }
.right { text-align: right; white-space: nowrap; }
.figures { display: flex; flex-wrap: wrap; gap: 1em 2em; margin-top: 1em; }
figure { margin: 0; }
.matrix { width: 250px; overflow-wrap: anywhere; }
.plot { flex: 1 1 420px; }
img { image-rendering: pixelated; border: 1px solid #c9d1db; padding: 2px; margin-top: 12px; }
svg { width: 100%; font-size: 12px; }
text { fill: #566274; }
line { stroke: #e1e6ec; }
line.floor { stroke: #566274; }
polyline { fill: none; stroke: currentColor; stroke-width: 2; }
circle { fill: currentColor; }
circle.winner { fill: transparent; stroke: #1c2430; stroke-width: 1.5; }
figcaption span { margin-right: 1em; white-space: nowrap; }
/* A kernel has several traits, so curves often coincide: the later ones are dashed. */
.scalar { color: #0072b2; }
.mma { color: #d55e00; }
.mma-sp { color: #b0508f; stroke-dasharray: 12 4; }
.split-k { color: #008a65; stroke-dasharray: 2 4; }
.pipelined { color: #1c2430; stroke-dasharray: 6 6; }
.library { color: #8a94a3; }
pre { background: #f4f6f9; padding: .4em .6em; margin: .4em 0; white-space: pre-wrap; overflow-wrap: anywhere; user-select: all; }
</style>
</head>
<body>
<h1>autoptx report</h1>
<p class="quiet">The floor is the time that B and C, or a function's arrays, need to pass through memory at the card's copy
rate. Where the arithmetic needs longer than that, the limit is the card's estimated peak instead.
Efficiency is the limit's time over the kernel's. It is low at small n, where the launch takes
most of the time, and can pass 100% for a product that mostly reads. Made by autoptx ${__version__}.</p>
<div class="scroll"><table>
<thead><tr><th>matrix</th><th>problem</th><th>GPU</th><th class="right">n</th><th class="right">at the largest n</th><th class="right">speed-up</th></tr></thead>
<tbody>
% for number, section in enumerate(sections):
<% last = section.largest %>\
<tr><td><a href="#s${number}">${section.label}</a></td>
<td>${describe_problem(last)}</td><td class="whole">${last.gpu.name}</td>
<td class="right">${format_span(section.winners[0].n_low, last.n_high)}</td>
<td class="right">${format(section.limit.share(last), ".0%")} of ${section.limit.bound}</td>
<td class="right">${f"{last.baseline.speedup:.2f}x {last.baseline.library}" if last.baseline else ""}</td></tr>
% endfor
</tbody>
</table></div>
% for number, section in enumerate(sections):
<%
    last = section.largest
    axes = Axes.around(section)
    limit = section.limit
%>\
<section id="s${number}">
<h2>${section.label}</h2>
<p>${describe_problem(last)} on ${last.gpu}</p>
<div class="figures">
<figure class="matrix">
% if last.is_function:
<figcaption>
%   for line in describe_function(last.matrix):
${line}<br>
%   endfor
</figcaption>
% else:
<% address, height, width = picture(last.matrix) %>\
<img src="${address}" width="${width}" height="${height}" alt="The nonzeros of A">
<figcaption>${format(last.nnz, ",")} nonzeros (${format(100 * last.nnz / last.shape[0] / last.shape[1], ".3g")}%)<br>hash ${last.matrix[:12]}</figcaption>
% endif
</figure>
<figure class="plot">
<svg viewBox="0 0 ${axes.width} ${axes.height}" role="img" aria-label="Efficiency against n for each family">
% for level in axes.levels:
<line class="${'floor' if level == 1 else ''}" x1="${axes.left}" x2="${axes.right}" y1="${axes.y(level)}" y2="${axes.y(level)}"/>
<text x="${axes.left - 10}" y="${axes.y(level) + 4}" text-anchor="end">${format(level, ".0%")}</text>
% endfor
% for decade in axes.decades:
<% x = axes.x(10**decade) %>\
<line x1="${x}" x2="${x}" y1="${axes.top}" y2="${axes.bottom}"/>
<text x="${x}" y="${axes.bottom + 17}" text-anchor="middle">${10**decade if decade < 4 else f"1e{decade}"}</text>
% endfor
<text x="${(axes.left + axes.right) / 2}" y="${axes.height - 8}" text-anchor="middle">n</text>
<text transform="translate(11 ${(axes.top + axes.bottom) / 2}) rotate(-90)" text-anchor="middle">share of the ${limit.bound}</text>
% for family, curve in section.plotted.items():
<g class="${family}">
<polyline points="${' '.join(f'{axes.x(n)},{axes.y(share)}' for n, share in curve)}"/>
% for n, share in curve:
<circle cx="${axes.x(n)}" cy="${axes.y(share)}" r="3"><title>${family}: ${format(share, ".1%")} at n = ${format(n, ",")}</title></circle>
% endfor
</g>
% endfor
% for winner in section.winners:
<circle class="winner" cx="${axes.x(winner.timed_n)}" cy="${axes.y(limit.share(winner))}" r="6"><title>${winner.candidate}: ${format(limit.share(winner), ".1%")} at n = ${format(winner.timed_n, ",")}</title></circle>
% endfor
</svg>
<figcaption>Each family's best time, unless cut short:
% for family in section.plotted:
<span class="${family}">&#9679; ${family}</span>
% endfor
<span>&#9711; winner</span></figcaption>
</figure>
</div>
<% table(*winner_table(section.winners)) %>\
% if section.statuses["wrong"]:
<p class="alarm">Some candidates gave wrong answers and were not stored: see <code>autoptx cache show ${last.id}</code>.</p>
% endif
% for note in winner_notes(section.winners):
<p class="quiet">${note}</p>
% endfor
% if any(winner.baselines for winner in section.winners):
<details><summary class="quiet">The libraries' times</summary>
<% table(*baseline_table(section.winners)) %>\
</details>
% endif
<p class="quiet">To use the last winner, with any <code>--transpose</code> or <code>--chop</code> that it was tuned with:</p>
<pre>${section.emit_line}</pre>
<pre>${section.find_line}</pre>
<p class="quiet">Trials: ${", ".join(f"{count} {status}" for status, count in section.statuses.most_common()) or "not kept"}.
Copy rate ${format(last.copy_bytes_per_second / 1e9, ",.0f")} GB/s; driver ${last.driver}; ${last.assembler}.</p>
</section>
% endfor
</body>
</html>
