// Times Halide's can_prove or simplify. Driven by halide_peer.py, which describes the input.
#include <Halide.h>

#include <ctime>
#include <iostream>
#include <sstream>

using namespace Halide;
using namespace Halide::Internal;

struct Case {
    Expr expr;
    std::vector<Expr> facts;
};

// The node constructors, unlike Halide's operators, fold nothing.
const std::map<std::string, Expr (*)(Expr, Expr)> binary = {
    {"ADD", Add::make}, {"SUB", Sub::make}, {"MUL", Mul::make}, {"DIV", Div::make},
    {"MOD", Mod::make}, {"MIN", Min::make}, {"MAX", Max::make}, {"EQ", EQ::make},
    {"NE", NE::make},   {"LT", LT::make},   {"LE", LE::make},   {"GT", GT::make},
    {"GE", GE::make},   {"AND", And::make}, {"OR", Or::make},
};

Case read_case(const std::string &line) {
    std::istringstream words(line);
    std::vector<Expr> nodes;
    auto operand = [&] {
        size_t index;
        words >> index;
        return nodes.at(index);
    };
    Case result;
    for (std::string op; words >> op;) {
        if (op == "VAR" || op == "CONST") {
            std::string sort, payload;
            words >> sort >> payload;
            Type type = sort == "BOOL" ? Bool() : Int(32);
            nodes.push_back(op == "VAR" ? Variable::make(type, payload)
                                        : make_const(type, std::stoi(payload)));
        } else if (op == "expr") {
            result.expr = operand();
        } else if (op == "fact") {
            result.facts.push_back(operand());
        } else if (op == "NOT") {
            nodes.push_back(Not::make(operand()));
        } else {
            Expr a = operand(), b = operand();
            nodes.push_back(op == "SELECT" ? Select::make(a, b, operand()) : binary.at(op)(a, b));
        }
    }
    return result;
}

Expr simplify_under(const Case &c) {
    std::vector<Expr> assumptions;
    for (const Expr &fact : c.facts) {
        assumptions.push_back(simplify(fact));  // Halide learns only simplified facts.
    }
    return simplify(c.expr, true, Scope<Interval>::empty_scope(),
                    Scope<ModulusRemainder>::empty_scope(), assumptions);
}

int main(int argc, char **argv) {
    bool proving = argc > 1 && std::string(argv[1]) == "can_prove";
    std::vector<Case> cases;
    for (std::string line; std::getline(std::cin, line);) {
        cases.push_back(read_case(line));
    }
    std::ostringstream out;
    for (const Case &c : cases) {
        std::clock_t start = std::clock();
        Expr answer = proving ? make_bool(can_prove(c.expr)) : simplify_under(c);
        out << double(std::clock() - start) / CLOCKS_PER_SEC << "\t" << answer << "\n";
    }
    std::cout << out.str();
}
