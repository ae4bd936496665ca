// Keeps a C++ compiler busy instantiating and optimising the standard library's templates.
// It is compiled, never run.

#include <algorithm>
#include <deque>
#include <iomanip>
#include <iostream>
#include <map>
#include <regex>
#include <sstream>
#include <string>
#include <variant>
#include <vector>

using Token = std::variant<long, double, std::string>;

std::deque<Token> tokenize(const std::string &text) {
    static const std::regex pattern(R"((\d+\.\d+)|(\d+)|(\w+))");
    std::deque<Token> tokens;
    for (std::sregex_iterator match(text.begin(), text.end(), pattern), end; match != end; ++match) {
        if ((*match)[1].matched)
            tokens.emplace_back(std::stod(match->str()));
        else if ((*match)[2].matched)
            tokens.emplace_back(std::stol(match->str()));
        else
            tokens.emplace_back(match->str());
    }
    return tokens;
}

std::string histogram(const std::deque<Token> &tokens) {
    std::map<Token, int> counts;
    for (const Token &token : tokens)
        ++counts[token];

    std::vector<std::pair<Token, int>> ranked(counts.begin(), counts.end());
    std::stable_sort(ranked.begin(), ranked.end(),
                     [](const auto &a, const auto &b) { return a.second > b.second; });

    std::ostringstream out;
    for (const auto &[token, count] : ranked) {
        out << std::setw(8) << count << ' ';
        std::visit([&out](const auto &value) { out << value << '\n'; }, token);
    }
    return out.str();
}

int main() {
    for (std::string line; std::getline(std::cin, line);)
        std::cout << histogram(tokenize(line));
}
