## The module round every kernel's body: its facts, its tables and its entry.
// autoptx: ${"C = alpha*A*B + beta*C" if "shape" in facts else "a fused function"}
% for name, value in facts.items():
// ${name}: ${value}
% endfor
// grid: [blocks_per_tile * min(ceil(n / tile_columns), max_tiles), ${"batch count" if problem.signature.batch else 1}, 1]

.version ${plan.ptx_version[0]}.${plan.ptx_version[1]}
.target ${plan.launch.target}
.address_size 64

% for table in plan.all_tables:
    ${table.bare_declaration(problem)}
% endfor
% if plan.grid.shared_bytes:
    .extern .shared .align ${plan.shared_alignment} .b8 arena[];
% endif

.visible .entry ${plan.launch.entry}(
% for name in problem.args:
    .param .${"f64" if name in problem.signature.factors else "u64"} arg_${name}${"" if loop.last else ","}
% endfor
)
.reqntid ${plan.grid.threads}, 1, 1
% if plan.grid.resident_blocks:
.minnctapersm ${plan.grid.resident_blocks}
% endif
% if plan.grid.cluster > 1:
.explicitcluster
.reqnctapercluster ${plan.grid.cluster}, 1, 1
% endif
{
${next.body()}\
}
