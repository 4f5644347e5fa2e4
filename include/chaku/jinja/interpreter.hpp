#pragma once

#include <bit>
#include <cstddef>
#include <ctime>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/jinja/filters.hpp"
#include "chaku/jinja/functions.hpp"
#include "chaku/jinja/loop.hpp"
#include "chaku/jinja/syntax.hpp"

namespace chaku::detail::jinja {

/// One rendering: it walks the syntax tree.
class Interpreter {
 public:
  /// `line` follows the work, for the message of an error.
  Interpreter(const Dict& variables, std::time_t now, std::size_t output_limit, int& line)
      : variables_(variables), now_(now), output_limit_(output_limit), line_(line) {}

  Text run(const Node& root) { return capture(root, inside(nullptr)); }

 private:
  /// The variables of the template, of one turn of a loop, or of a macro's call. An `if` has none of its own.
  struct Frame;
  using Scope = std::shared_ptr<Frame>;
  struct Frame {
    explicit Frame(Scope around) : outer(std::move(around)) {}

    Scope outer;
    std::map<std::string_view, Value> variables;
  };
  enum class Flow { on, next_turn, out_of_loop };

  [[gnu::noinline]] static Scope inside(const Scope& outer) {
    spend(2);
    return std::make_shared<Frame>(outer);
  }

  static std::size_t steps_to_find(std::string_view name, const Frame& frame) {
    return 1 + std::bit_width(frame.variables.size()) * (1 + name.size() / 64);
  }

  [[gnu::noinline]] static void define(const Scope& scope, std::string_view name, const Value& value) {
    spend(1 + steps_to_find(name, *scope));
    scope->variables[name] = value;
  }

  /// A scope holds its macros, so they must not hold it.
  static Scope still_open(const std::weak_ptr<Frame>& home) {
    Scope scope = home.lock();
    if (!scope) not_implemented("calling a macro or a loop after the block around it has ended");
    return scope;
  }

  [[gnu::noinline]] Value variable(const Node& node, const Scope& scope) {
    for (const Frame* frame = scope.get(); frame != nullptr; frame = frame->outer.get()) {
      spend(steps_to_find(node.name, *frame));
      if (const auto found = frame->variables.find(node.name); found != frame->variables.end()) return found->second;
    }
    if (const Value* const given = lookup(variables_, node.value)) return *given;
    if (!is_among(node.name, function_names)) return Value::undefined(node.value);
    return heap_.make(
        {.call = [this, &node](Arguments& given) { return call_function(heap_, node.name, given, now_); }});
  }

  [[gnu::noinline]] Value evaluate(const Node& node, const Scope& scope) {
    const Nested nested(depth_, max_depth);
    spend(1);
    const auto child = [&](std::size_t i) { return evaluate(node.children[i], scope); };
    switch (node.kind) {
      case Node::constant:
        return node.value;
      case Node::variable:
        return variable(node, scope);
      case Node::attribute:
        return attribute(heap_, child(0), node.value);
      case Node::conditional:
        return child(child(1).is_true() ? 0 : 2);
      case Node::logical: {
        Value left = child(0);
        return left.is_true() == (node.name == "or") ? std::move(left) : child(1);
      }
      case Node::negation:
        return !child(0).is_true();
      case Node::comparison:
        return holds(node, scope);
      case Node::call:
      case Node::filter:
      case Node::test:
        return apply(node, scope);
      case Node::capture:
        return capture(node.children[0], inside(scope));
      case Node::function:
        return heap_.make({.call = [this, &node, home = std::weak_ptr(scope)](Arguments& arguments) {
          return call_macro(node, inside(still_open(home)), arguments);
        }});
      default:
        List operands;
        operands.reserve(node.children.size());
        for (const Node& operand : node.children) operands.push_back(evaluate(operand, scope));
        return combine(node, std::move(operands));
    }
  }

  /// The expressions that need all their operands.
  [[gnu::noinline]] Value combine(const Node& node, List operands) {
    switch (node.kind) {
      case Node::item:
        return item(heap_, operands[0], operands[1]);
      case Node::slice:
        return slice(operands[0], operands[1], operands[2], operands[3]);
      case Node::arithmetic:
        return arithmetic(node.name, operands[0], operands[1]);
      case Node::sign:
        return arithmetic("*", operands[0].expect(operands[0].is_number(), "a number"), node.name == "-" ? -1 : 1);
      case Node::concatenation:
        return as_string(operands[0]).text() + as_string(operands[1]).text();
      case Node::dict: {
        Dict dict;
        for (std::size_t i = 0; i < operands.size(); i += 2) put(dict, operands[i], operands[i + 1]);
        return dict;
      }
      default:
        return {std::move(operands), node.kind == Node::list ? Type::list : Type::tuple};
    }
  }

  [[gnu::noinline]] bool holds(const Node& comparison, const Scope& scope) {
    Value left = evaluate(comparison.children[0], scope);
    for (std::size_t i = 1; i < comparison.children.size(); ++i) {
      Value right = evaluate(comparison.children[i].children[0], scope);
      if (!compare(comparison.children[i].name, left, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  [[gnu::noinline]] Value apply(const Node& node, const Scope& scope) {
    const Value subject = evaluate(node.children[0], scope);
    Arguments arguments;
    for (std::size_t i = 1; i < node.children.size(); ++i) {
      const Node& argument = node.children[i];
      const Value value = evaluate(argument.kind == Node::argument ? argument.children[0] : argument, scope);
      if (argument.kind != Node::argument) {
        arguments.positional.push_back(value);
      } else if (argument.name == "*") {
        for (const Value& one : iterate(value)) arguments.positional.push_back(one);
      } else if (argument.name == "**") {
        for (const auto& [name, one] : value.dict()) put(arguments.named, name, one);
      } else {
        put(arguments.named, argument.value, value);
      }
    }
    line_ = node.line;
    if (node.kind == Node::call) return call(subject, arguments);
    Value result = node.kind == Node::filter ? apply_filter(heap_, node.name, subject, arguments)
                                             : passes_test(node.name, subject, arguments);
    arguments.finish();
    return result;
  }

  [[gnu::noinline]] Value call_macro(const Node& macro, const Scope& scope, Arguments& arguments) {
    for (const Node& parameter : macro.children[0].children) {
      std::optional<Value> value = arguments.take_if_given(parameter.value.text());
      if (!value && parameter.kind == Node::argument) value = evaluate(parameter.children[0], scope);
      define(scope, parameter.name, value.value_or(Value::undefined(parameter.value)));
    }
    const auto takes = [&](std::string_view name) {
      return is_among(name, macro.name) && !scope->variables.contains(name);
    };
    if (takes("varargs")) define(scope, "varargs", {arguments.take_positional(), Type::tuple});
    if (takes("caller")) define(scope, "caller", arguments.take(U"caller", Value::undefined(U"caller")));
    if (takes("kwargs")) define(scope, "kwargs", arguments.take_named());
    return capture(macro.children[1], scope);
  }

  [[gnu::noinline]] Text capture(const Node& statement, const Scope& scope) {
    Text out;
    execute(statement, scope, out);
    return out;
  }

  [[gnu::noinline]] void assign(const Node& target, const Value& value, const Scope& scope) {
    if (target.kind == Node::variable) return define(scope, target.name, value);
    if (target.kind == Node::attribute) {
      const Value owner = evaluate(target.children[0], scope);
      owner.expect(owner.is(Type::object) && owner.object().is_namespace, "a namespace");
      return put(owner.object().attributes, target.value, value);
    }
    const List items = iterate(value);
    if (items.size() != target.children.size())
      raise(items.size(), " values cannot be unpacked to ", target.children.size());
    for (std::size_t i = 0; i < items.size(); ++i) assign(target.children[i], items[i], scope);
  }

  [[gnu::noinline]] Flow execute(const Node& node, const Scope& scope, Text& out) {
    const Nested nested(depth_, max_depth);
    spend(1);
    line_ = node.line;
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Node::block:
        for (const Node& statement : parts) {
          if (const Flow flow = execute(statement, scope, out); flow != Flow::on) return flow;
        }
        break;
      case Node::scope:
        return execute(parts[0], inside(scope), out);
      case Node::output:
        append_str(out, evaluate(parts[0], scope));
        if (out.size() > output_limit_) {
          fail(ErrorCode::bad_file, "it writes more than the limit of ", output_limit_, " characters");
        }
        break;
      case Node::branch:
        for (std::size_t i = 0; i < parts.size(); i += 2) {
          line_ = parts[i].line;
          if (evaluate(parts[i], scope).is_true()) return execute(parts[i + 1], scope, out);
        }
        break;
      case Node::loop:
        return run_loop(node, evaluate(parts[1], scope), 0, scope, out);
      case Node::assign:
        assign(parts[0], evaluate(parts[1], scope), scope);
        break;
      case Node::with: {
        const Scope inner = inside(scope);
        assign(parts[0], evaluate(parts[1], scope), inner);
        return execute(parts[2], inner, out);
      }
      default:
        return node.name == "break" ? Flow::out_of_loop : Flow::next_turn;
    }
    return Flow::on;
  }

  /// The variable `loop`.
  [[gnu::noinline]] Value start_loop(const Node& node, const std::shared_ptr<Loop>& loop, const Scope& scope) {
    const std::weak_ptr home = scope;
    loop->accepts = [this, &node, home](const Value& candidate) {
      if (node.children[2].kind == Node::constant) return node.children[2].value.is_true();
      const Scope inner = inside(still_open(home));
      assign(node.children[0], candidate, inner);
      return evaluate(node.children[2], inner).is_true();
    };
    Object object{.compute = [this, loop](const Value& name) { return loop->attribute(heap_, name); }};
    object.call = [this, &node, home, depth = loop->depth](Arguments& arguments) {
      if (node.name != "recursive") raise("only a recursive loop can be called");
      Text out;
      run_loop(node, arguments.take(U"iterable"), depth + 1, still_open(home), out);
      return Value(std::move(out));
    };
    spend(8);
    return heap_.make(std::move(object));
  }

  /// Whether the expression only reads a variable, or its attribute, that is not one of the loop's own.
  static bool is_invariant(const Node& expression, const Node& loop) {
    if (expression.kind == Node::attribute || expression.kind == Node::negation)
      return is_invariant(expression.children[0], loop);
    return expression.kind == Node::variable && expression.name != "loop" && expression.name != loop.children[0].name;
  }

  /// Whether all the loop's remaining turns would do nothing. A template that does without `break`, as Gemma 4's,
  /// puts the body under an `if` on a flag, and would take quadratic time if those turns were run.
  [[gnu::noinline]] bool is_idle(const Node& loop, const Scope& scope) {
    const std::vector<Node>& body = loop.children[3].children;
    const bool is_plain = loop.children[0].kind == Node::variable && loop.children[2].kind == Node::constant;
    if (!is_plain || body.size() != 1 || body[0].kind != Node::branch) return false;
    const std::vector<Node>& parts = body[0].children;
    for (std::size_t i = 0; i < parts.size(); i += 2) {
      if (!is_invariant(parts[i], loop)) return false;
      line_ = parts[i].line;
      if (evaluate(parts[i], scope).is_true()) return parts[i + 1].children.empty();
    }
    return true;
  }

  [[gnu::noinline]] Flow run_loop(const Node& node, const Value& items, int depth, const Scope& scope, Text& out) {
    const bool is_shared = items.has_items() && !items.is(Type::generator);
    const auto loop = std::make_shared<Loop>();
    loop->source = is_shared ? items : iterate(items);
    loop->depth = depth;
    const Value loop_variable = start_loop(node, loop, scope);
    bool has_finished_a_turn = false;
    for (std::size_t i = 0; const auto item = loop->item(i); ++i) {
      if (has_finished_a_turn && is_idle(node, scope)) break;
      loop->index = i;
      const Scope turn = inside(scope);
      define(turn, "loop", loop_variable);
      assign(node.children[0], *item, turn);
      const Flow flow = execute(node.children[3], turn, out);
      if (flow == Flow::out_of_loop) break;
      has_finished_a_turn = has_finished_a_turn || flow == Flow::on;
    }
    return has_finished_a_turn ? Flow::on : execute(node.children[4], scope, out);
  }

  const Dict& variables_;
  std::time_t now_;
  std::size_t output_limit_;
  int& line_;
  int depth_ = 0;
  Heap heap_;
};

}  // namespace chaku::detail::jinja
