"""Failures inside ``&&`` lists, in real shells."""

import subprocess

import pytest

from nightbench.runtime.shell import strict_shell

# A pipe anywhere in a command makes bash run it.
IN_BOTH_SHELLS = pytest.mark.parametrize("start", ["", "true | true\n"], ids=["sh", "bash"])


def run(arguments):
    done = subprocess.run(arguments, capture_output=True, text=True)
    return done.returncode, done.stdout


@IN_BOTH_SHELLS
@pytest.mark.parametrize(
    "command",
    [
        "crash && echo built",
        "true && crash && echo built",
        "true&&crash&&echo built;true",
        "crash &&\n  # why || not\n  echo built",
        "crash \\\n  && echo built",
        "false || crash && echo built",
        "crash && echo 'a || b' \"&\" 2>&1",
        "crash && echo $(false || true)",
        "crash && { false || true; }",
        "crash && echo built; false || true",
        "(crash; true) && echo built",
        "{ crash; true; } && echo built",
        "for n in 1 2; do [ $n = 2 ] || crash; done && echo built",
        "for n in 1 2; do crash && echo built; done",
        "if true; then crash && echo built; fi",
        "case a in a) crash && echo built;; esac",
        "build() { crash && echo built; true; }; build",
        'out="$(crash && echo built; true)"',
        "cat <<END >/dev/null && crash && echo built\nit's || here\nEND",
        "echo if for { >/dev/null; crash && echo done fi",
        "true;# it's a comment\ncrash && echo ${HOME} $((1 || 2))",
    ],
)
def test_a_crash_in_a_list_ends_the_command(start, command):
    script = f"{start}crash() {{ sh -c 'exit 3'; }}\n{command}\necho after"
    assert run(strict_shell(script)) == (3, "")


@IN_BOTH_SHELLS
@pytest.mark.parametrize(
    "command",
    [
        "echo a && echo b && echo c",
        "false && echo a || echo b",
        "false &&\n echo a ||\n echo b",
        "false && { echo a; echo b; } || echo c",
        "false && (echo a; echo b) || echo c",
        "false && for n in 1; do echo a; done || echo b",
        "false && if true; then echo a; fi || echo b",
        "false && case a in a) echo a;; esac || echo b",
        'false && echo "$(echo a; echo b)" `echo c; echo d` || echo e',
        "{ false && echo a; } || echo b",
        "if false && true; then echo a; elif true && false; then echo b; else echo c; fi",
        "n=0; while [ $n != 2 ] && true; do n=$((n + 1)); done; echo $n",
        "both() { false && true; }; both || echo $?",
        "! false && echo a",
        "set +e; false && echo a; echo $?",
        "x=1 && x=2 & wait; echo ${x:-unset}",
        "echo 'a && b' \"c && d\" e\\&\\& ${x:-f&&g} $((1 && (2 && 3)))",
        "cat <<A && cat <<-'THE END'\na && b\nA\nc && d\n\tTHE END\necho e",
    ],
)
def test_a_list_without_an_unhandled_failure_means_what_it_did(start, command):
    code, output = run(strict_shell(start + command))
    assert (code, output) == run(["/bin/sh", "-c", command])
    assert (code, bool(output)) == (0, True)


def test_the_conditions_of_bash_are_left_alone():
    command = "[[ a && b ]] && (( 1 && 2 )) && cat <<< c | cat\nfalse && true\necho after"
    assert run(strict_shell(command)) == (1, "c\n")
