## A function with one product is printed by the template of that product's algorithm.
<% names = {**context.kwargs, **plan.inner.names(), "plan": plan.inner, "problem": plan.inner.problem} %>\
${local.get_template(f"/{plan.inner.template}").render(**names)}\
