"""Small templates, one to a line or several with ` ;; ` between them. jinja2 has the answers."""

VARIABLES = {
    "s": " Héllo, wörld 日本 🙂\u3000",
    "n": [3, 1, 2],
    "d": {"b": 1, "A": [1.5, None, True], "items": "x", "pop": 2},
    "people": [
        {"name": "bo", "age": 30, "home": {"city": "Oslo"}},
        {"name": "Al", "age": 25, "home": {"city": "oslo"}},
        {"name": "cy", "age": 30, "home": {"city": "Bern"}, "pet": "cat"},
    ],
    "tree": [{"v": 1, "kids": [{"v": 2, "kids": [{"v": 3}]}, {"v": 4}]}, {"v": 5}],
    "wide": {f"k{i}": i for i in range(40)},
    "long": "aé日🙂" * 100,
    "odd": "a'b\"c\\ \n\r\t\b\f\x00\x1f\x7f\x85\xa0\xad\u200b\u2028\ue000é🙂",
    "big": 2**64 - 1,
}


def table(text):
    """⏎ stands for a newline."""
    entries = [entry for line in text.strip().splitlines() for entry in line.split(" ;; ")]
    return [entry.replace("⏎", "\n") for entry in entries]


def printed(text):
    return ["{{ " + expression + " }}" for expression in table(text)]


EXPRESSIONS = printed(r"""
1_000 ;; 0x1F + 0o17 + 0b11 ;; 1.0 ;; 1e3 ;; 1e16 ;; 1e15 ;; 1.5e-5 ;; 0.0001 ;; -0.0 ;; 0.1 + 0.2
big ;; big + 1 ;; 2 ** 100 ;; none, true, False ;; () ;; (1,) ;; [1, 2,] ;; {'a': {1: (2, 3)},}
'a' "b" ;; '\n\t\\\'\x41\u00e9\U0001F642\101\q' ;; 'a⏎b' ;; '}}' ;; {'a': {'b': 1}} ;; [odd] ;; d
["it's"] ;; [nope] ;; nope ;; d.nope ;; none.x ;; n[9] ;; n['a'] ;; d[n] ;; n.0 ;; [[1, 2]].0.1
1 + 2 * 3 ;; 7 / 2 ;; 4 / 2 ;; -7 // 2 ;; 7 // -2 ;; -7 % 3 ;; 7.5 // 2 ;; -7.5 % 2 ;; 2 ** -1
2 ** 3 ** 2 ;; -2 ** 2 ;; - - 1 ;; +1 ;; true + true ;; 1 - 2 - 3 ;; 1 ~ 2 * 3 ;; 'a' + 1 ~ 2
'ab' * 2 ;; 2 * [1] ;; 'a' * -1 ;; n + [4] ;; (1,) + (2,) ;; nope ~ none ~ n ;; -n[0] | abs
1 < 2 < 3 ;; 3 > 2 > 2 ;; 1 == 1.0 == true ;; 'a' < 'é' ;; [1, 2] < [1, 3] ;; [1] == (1,)
d == d.copy() ;; {1: 2, 3: 4} == {3: 4, 1: 2} ;; nope == nada ;; nope == none ;; '1' != 1
'é' in s ;; '' in '' ;; 1 in n ;; 'b' not in d ;; 1 in nope ;; nope in n ;; not 1 in n ;; nope in d
0 or '' or 'x' ;; 1 and [] ;; not nope ;; nope or none ;; 1 if 0 ;; 1 if 0 else 2 if 0 else 3
{1: 'a', 1.0: 'b', true: 'c'} ;; {(1, 2): 3}[1, 2] ;; wide.k33, wide['k0'], wide.k40 ;; d.pop
d['items'] ;; d.items is callable ;; people[0]['items'] is defined ;; d['pop'] ;; s.title is string
s[2] ;; s[-2] ;; s[99] ;; s[-99] ;; s[1:4] ;; s[-4:] ;; s[:-99] ;; s[::-1] ;; s[8:2:-2] ;; s[5:2]
n[1:] ;; n[:-1] ;; n[::-1] ;; n[::2] ;; n[9:] ;; n[-9:9] ;; n[-1] ;; n[none:2] ;; (1, 2)[1:]
n[:]
long[63:70] ;; long[131] ;; long[399] ;; long[400] ;; long[-400] ;; long[250:-140] ;; long | length
s.strip() ;; s.lstrip(' Hé') ;; s.rstrip() ;; s.strip('') ;; s.split() ;; s.split(',')
''.split()
' a b  c '.split(none, 1) ;; ' a b  c '.rsplit(none, 1) ;; 'a,b,c'.rsplit(',', 1) ;; ''.split(',')
'a,,b,'.split(',', maxsplit=2) ;; 'aaa'.rsplit('aa') ;; odd.splitlines()
'a\r\nb\n'.splitlines(1)
s.upper() ;; s.lower() ;; s.title() ;; s.swapcase() ;; 'éA b'.capitalize() ;; "it's a-b".title()
'straße Привет ΟΔΟΣ'.upper() ;; 'ПРИВЕТ ΟΔΟΣ ŁÓDŹ'.lower() ;; 'a'.center(4, '*') ;; 'ab'.center(5)
'é'.ljust(3, '.') ;; 'é'.rjust(3) ;; '-1'.zfill(4) ;; s.find('w') ;; s.rfind('l') ;; s.find('z')
s.find('l', 5) ;; s.index('本') ;; s.count('l') ;; 'ab'.count('') ;; s.startswith(' H')
s.endswith(('a', '\u3000')) ;; s.startswith('é', 2) ;; s.partition(',') ;; s.rpartition('z')
s.replace('l', 'L', 2) ;; 'aé'.replace('', '-') ;; ''.replace('', '-') ;; '-'.join('abc')
'ab'.removeprefix('a'), 'ab'.removesuffix('a') ;; '12'.isdigit(), ''.isdigit(), 'é日'.isalpha()
' \n'.isspace(), 'a1'.isalnum(), 'a1'.islower(), 'É'.isupper(), 'é'.isascii()
'{} {}'.format(1, 'a') ;; '{1}{0}{x}{{}}'.format(1, 2, x=n) ;; '{!r:>6}|{:^4}|'.format('a', 'b')
'{:.2f} {:05d} {:,} {:#x} {:+.1e} {:.0%}'.format(2.555, -3, 1234567, 255, 12345.6, 0.25)
'{0[b]} {0.A} {1[0]}'.format(d, n) ;; '{:*<{}}'.format('a', 4) ;; '{} {}'.format(none, true)
'%s' % n ;; '%s-%r' % (1, 'a') ;; '%5.1f|%-4d|%03d|%x|%%' % (1.25, 2, 3, 255) ;; '%(b)s' % d
'%.2s|%5s|%c|%g|%d' % ('éab', 'é', 65, 1e-5, 2.9) ;; '%s %s' | format(1, 2)
'%(a)s' | format(a=1)
d.get('b'), d.get('z'), d.get('z', 3) ;; d.keys() | list ;; d.values() | list ;; d.items() | list
d.keys()[0] ;; d.items() | length ;; 'b' in d.keys() ;; n.index(2), n.count(1), n.copy()
range(3) | list ;; range(5, 0, -2) | list ;; range(2, 1) | list ;; range(9)[2] ;; dict(a=1, **d)
dict([(1, 2)]) ;; range(*[1, 3]) | list ;; namespace(a=1) ;; namespace({'a': 2}).a
strftime_now('%d %b %Y') ;; nope | default(1) ;; none | default(1) ;; '' | d('x', true) ;; nope | d
nope | default(none) ;; d | tojson ;; odd | tojson ;; odd | tojson(ensure_ascii=true)
big | tojson
people | tojson(indent=2) ;; [[], {}] | tojson(indent=0) ;; d | tojson(indent='\t', sort_keys=true)
d | tojson(separators=(',', ':')) ;; {1: 1e20, none: 1.0, true: (1,)} | tojson ;; s | tojson(2)
'nan' | float | tojson ;; s | trim ;; 'xax' | trim('x') ;; none | trim ;; nope | trim ;; 1 | upper
"it's a-b (c" | title ;; 'aB' | capitalize ;; 'a' | center(4) ;; s | wordcount ;; n | string
'a\n\nb\n' | indent ;; 'a\n\nb' | indent(2, true, true) ;; 'a\r\nb' | indent('>') ;; '' | indent
'one two three four' | truncate(9) ;; 'one two three four' | truncate(9, true, '…', 0)
111 | replace(1, 2, 2) ;; s | urlencode ;; {'a b': 'c/d', 'e': 1} | urlencode ;; n | pprint
odd | e ;; '<' | e | e ;; '<' | e | forceescape ;; '<' | safe + '<' ;; '"' + '"' | safe + "'"
'<' | safe ~ '<' ;; ['a' | safe] ;; ' < ' | safe | trim + '<' ;; 'a' | safe is escaped
' 12 ' | int ;; '1.9' | int ;; 'x' | int(7) ;; '0x1f' | int(base=16) ;; none | int ;; -2.9 | int
'1e3' | float ;; 'x' | float ;; 2 | float ;; 2.5 | round ;; 2.675 | round(2) ;; 3 | round
1250 | round(-2) ;; 2.1 | round(0, 'ceil') ;; 2.19 | round(1, 'floor') ;; -1.5 | abs ;; true | int
s | length ;; d | count ;; nope | length ;; s | list ;; d | list ;; nope | list ;; d | first
n | first, n | last ;; [] | first ;; s | last ;; s | reverse ;; n | reverse | list ;; n | sum
n | sort ;; ['b', 'A', 'a'] | sort(reverse=true) ;; ['b', 'a', 'C'] | sort(case_sensitive=true)
people | sort(attribute='age,name') | join(',', attribute='name') ;; n | join ;; d | join(1)
d | dictsort ;; d | dictsort(true, reverse=true) ;; {'a': 2, 'b': 1} | dictsort(by='value')
n | min, n | max ;; [] | max ;; people | max(attribute='age') ;; people | sum('age', 1)
['a', 'A', 'b', 1, 1.0] | unique | list ;; people | unique(attribute='home.city') | list | length
people | groupby('age') ;; people | groupby('home.city') | map(attribute='grouper') | list
people | map(attribute='pet', default='-') | list ;; people | map(attribute='pet') | list
n | map('string') | map('replace', '1', 'x') | list ;; [n] | map(attribute='1') | list
[0, 1, ''] | select | list ;; n | reject('odd') | list ;; n | select('>', 1) | list
people | selectattr('pet') | list ;; people | rejectattr('age', 'equalto', 30) | list
people | selectattr('name', 'in', ['bo']) | first ;; none | selectattr('a') | list
1 if [] | select else 2 ;; d | items | list ;; nope | items | list ;; d | attr('b')
range(5) | batch(2) | list ;; range(5) | batch(2, 0) | list ;; range(5) | slice(3, 'x') | list
1 is number, true is number, true is integer, 1.0 is float, 1 is boolean, 1 is true, false is false
s is iterable, d is iterable, nope is iterable, none is iterable, 1 is iterable
s is sequence, d is sequence, nope is sequence, d.keys() is sequence, n | select is sequence
d is mapping, n is mapping, nope is undefined, none is defined, nope is none, s is not string
4 is divisibleby 2, 4 is divisibleby(3), 3 is odd, 3 is even, 1 is in n, 1 is lt 2, 1 is ne 1
none is sameas none, 0 is sameas false, n is sameas n, 'a' is lower, 'a' is upper, range is callable
'trim' is filter, 'x' is filter, 'odd' is test ;; not s is string ;; s is string and 1 or 2
(1 | nonesuch) if false else 2 ;; 1 + n | length * 2 ;; n | length is odd
""")

TEMPLATES = table(r"""
a⏎ ;; a⏎⏎ ;; { a } {{ 1 }}⏎b ;; a {# c #} b ;; a⏎  {# c #}⏎b ;; a {#- c -#} b ;; {# {{ #}x
a⏎  {% if 1 %}⏎  b⏎  {% endif %}⏎c ;; a {%- if 1 -%} ⏎ b {{- 1 -}} ⏎ c {% endif %} d
a⏎  {%+ if 1 +%}⏎b{% endif %} ;; a⏎  {{ 1 }}  {% if 1 %} ⏎b{% endif %} ;; a⏎ {{+ 1 }} ;; {{-1}}
{% if 1 %}⏎  {% if 1 %}  {% if 1 %}a{% endif %}{% endif %}{% endif %} ;; a⏎ {#+ c +#}⏎b
{% raw %}⏎{{ a }} {% if %}⏎  {% endraw %}⏎b ;; a {%- raw -%} b {%- endraw -%} c ;; {% print 1 %}
{% if 0 %}a{% elif nope %}b{% elif 1 %}c{% else %}d{% endif %}
{% if 0: %}a{% else: %}b{% endif %}
{% if 0 %}{{ 1 | nonesuch }}{{ 1 is nonesuch }}{% endif %}a ;; {% set é = 1 %}{{ é }}
{% for x in n %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0 }}{% endfor %}
{% for x in n %}{{ loop.first, loop.last, loop.length, loop.previtem, loop.nextitem }}{% endfor %}
{% for x in n %}{{ loop.cycle('a', 'b') }}{{ loop.changed(x < 3) }}{{ loop['index'] }}{% endfor %}
{% for x in n if x > 1 %}{{ x, loop.index, loop.length, loop.last, loop.previtem }}{% endfor %}
{% for x in [] %}a{% else %}b{% endfor %} ;; {% for x in n if 0 %}a{% else %}b{% endfor %}
{% for x in n %}{% break %}{% else %}b{% endfor %} ;; {% for x in nope %}a{% endfor %}
{% for x in n %}{% if x == 1 %}{% continue %}{% endif %}{{ x }}{% endfor %}
{% for x in n %}{% for y in n %}{{ y }}{% break %}{% endfor %}{{ loop.index }}{% endfor %}
{% for k, v in d.items() %}{{ k }}={{ v }}{% endfor %} ;; {% for c in 'é🙂' %}{{ c }},{% endfor %}
{% for a, (b, c) in [(1, 'xy')] %}{{ a, b, c }}{% endfor %}
{% for x in 1, 2 %}{{ x }}{% endfor %}
{% for t in tree recursive %}{{ t.v }}@{{ loop.depth }}[{{ loop(t.kids) }}]{% endfor %}
{% set z = namespace(a=0) %}{% for x in n if not z.a %}{{ x }}{% set z.a = 1 %}{% endfor %}
{% set a = 1 %}{% for x in n %}{{ a }}{% set a = a + x %}{{ a }}{% endfor %}{{ a }}{{ x }}
{% for x in n %}{{ a }}{% if x == 3 %}{% set a = x %}{% endif %}{{ a }}{% endfor %}
{% if 1 %}{% set a = 1 %}{% endif %}{{ a }} ;; {% set n = n[1:] %}{{ n }}
{% set a = 1, %}{{ a }}
{% set a, b = 1, 2 %}{% set a, b = b, a %}{{ a, b }} ;; {% set range = 1 %}{{ range }}
{% set a %}⏎ x{{ 1 }}{% set b = 1 %}{% endset %}{{ [a, b] }}
{% set a | upper %}x{% endset %}{{ a }}
{% set z = namespace() %}{% set z.a %}x{% endset %}{% set z.b, c = 1, 2 %}{{ z.a, z.b, z.c }}
{% set a = 'x' + s %}{% set b = a + 'b' %}{% set c = a + 'c' %}{{ a, b, c, b + b, a[:2] + 'd' }}
{% filter upper | replace('A', 'b') %}a{{ 'c' }}{% endfilter %}
{% with a = 1, n = n[0] %}{{ a, n }}{% endwith %}{{ a, n }}
{% generation %}⏎a{% set b = 1 %}{% endgeneration %}{{ b }}
{% macro m(a, b=2, c=a) %}{{ a, b, c }}{% endmacro %}{{ m(1), m(1, c=none), m(), m(*n), m.name }}
{% macro m(a) %}{{ varargs, kwargs }}{% endmacro %}{{ m(1, 2, x=3) }}{{ m(**{'a': 1}) }}
{% macro m(a) %}{{ a }}{{ m(a - 1) if a }}{% endmacro %}{{ m(20) | length }}
{% macro m() %}{{ a }}{{ x }}{% endmacro %}{% set a = 1 %}{% for x in n %}{{ m() }}{% endfor %}
{% set a = 1 %}{% macro m() %}{% set a = 2 %}{% endmacro %}{{ m() }}{{ a }}
{% macro m(z) %}{% set z.a = 2 %}{% endmacro %}{% set z = namespace() %}{{ m(z) }}{{ z.a }}
{% macro m(s) %}[{{ s }}]{% endmacro %}{{ m() }} ;; {% macro m() %}<{% endmacro %}{{ m() + '<' }}
{% macro m() %}<{{ caller(1) }}>{% endmacro %}{% call(a, b=2) m() %}{{ a, b, n }}{% endcall %}
{% for x in n %}{% macro m() %}{{ x }}{% endmacro %}{{ m() }}{% endfor %}
{% set g = n | select %}{{ g | first }}{{ g | list }}{{ g | list }}
{% set j = joiner('|') %}{% for x in n %}{{ j() }}{{ x }}{% endfor %}
{% set c = cycler(1, 2) %}{{ c.next(), c.current, c.next(), c.next(), c.reset(), c.current }}
{% set a = n %}{{ a.append(4), a.extend([5]), a.insert(-1, 6), a.pop(), a.pop(0), a.remove(2), n }}
{{ d.update({'c': 1}, b=5), d.pop('A'), d.pop('z', 0), d.setdefault('e', 2), n.reverse(), d, n }}
{{ wide.pop('k3'), wide.k3, wide.k39, wide | length }}
""") + ["a\r\n  {% if 1 %}\r\nb\rc{{ 'd\r\ne' }}{% endif %}\r\n", "\u3000{% if 1 %}a{% endif %}"]

FAILURES = printed(r"""
nope.a ;; nope[0] ;; nope[1:] ;; nope() ;; nope + 1 ;; 'a' + nope ;; nope < 1 ;; d.a.b
nope | int
nope | tojson ;; 'a' + 1 ;; 'a' + none ;; n + (1,) ;; 'a' + n ;; 1 / 0 ;; 1 // 0 ;; 1.0 % 0 ;; -'a'
1 < 'a' ;; none < 1 ;; 1 in 'a' ;; nope in 'a' ;; 'a' in none ;; n in d ;; {n: 1} ;; d.A[1][1:]
d[1:] ;; n[::0] ;; n['a':] ;; 1() ;; s.nope() ;; s.split('') ;; s.index('z') ;; n.index(9)
','.join(n) ;; s.startswith(1) ;; '{} {}'.format(1) ;; '{'.format() ;; '%s %s' % 1 ;; '%s' % (1, 2)
'%d' % 'a' ;; none | length ;; 1 | list ;; n | select | length ;; n | items | list ;; n | dictsort
[1, 'a'] | sort ;; 1 | nonesuch ;; 1 is nonesuch ;; n | map('nonesuch') | list ;; range(1, 2, 0)
range(100001) ;; range(1.5) ;; d.items() | tojson ;; raise_exception('No: ' ~ s) ;; 1 + ;; (1 ;; 1)
[1 2] ;; {1} ;; 'a ;; a. ;; a | ;; a ? b ;; 1 2 ;; '\x4' ;; a[1:2:3:4]
""") + table(r"""
{{ }} ;; {{ 1 ;; {% if 1 ;; {# a ;; {% raw %}a ;; {% if 1 %} ;; {% endif %} ;; {% nonesuch %}
{% %}
{% for x in n %}{% endif %} ;; {% for x n %}{% endfor %} ;; {% break %} ;; {% set 1 = 2 %}
{% if 1 %}{% else %}{% else %}{% endif %} ;; {% for x in 1 %}{% endfor %} ;; {% set a, b = n %}
{% for x in none %}{% endfor %} ;; {% set d.a = 1 %} ;; {% include 'a' %}
{% call 1 %}{% endcall %}
{% macro m() %}{% endmacro %}{{ m(1) }} ;; {% macro m(a) %}{% endmacro %}{{ m(1, a=1) }}
{% macro m() %}{{ m() }}{% endmacro %}{{ m() }} ;; {% for x in n %}{{ loop(n) }}{% endfor %}
""")

# Each 7 that these print is the client's, and each # their own.
MARK_KEEPERS = printed(r"""
'#' + s + '#' ;; s ~ '#' ~ s ;; s * 2 ;; s[1] ;; ('#' + s)[:4] ;; ('#' + s)[::-1] ;; s | list ;; d
s.split() ;; s.rsplit(',') ;; s.splitlines() ;; s.partition(',') ;; s.strip() ;; s | trim
s | last
s.replace('a', '#') ;; '#a#'.replace('a', s) ;; s.join('##') ;; s | join('#') ;; d | string
('#' + s) | upper ;; s.title() ;; s.swapcase() ;; s.center(20, '#') ;; '#'.ljust(3, s[1]) ;; s | e
s.zfill(20) ;; s | indent('#', true) ;; '#\n#' | indent(s) ;; s | truncate(5, true, '#', 0)
s | safe + s ;; s | urlencode ;; [d, '#'] | tojson(indent=2) ;; [1, 2] | tojson(separators=(s, s))
s | tojson(ensure_ascii=true) ;; '#{}#{!r:>30}'.format(s, s) ;; f.format('#') ;; f % '#'
'{:{}>3}'.format('#', s[1]) ;; '#%s#%r%.3s' % (s, d, s) ;; '#%s' | format(s) ;; d | dictsort
d | items | list ;; d.keys() | first ;; dict(**d) ;; namespace(**d) ;; {s: '#'} ;; d | pprint
s | map('upper') | unique | sort ;; s.removeprefix(' ') ;; strftime_now(s) ;; nope | default(s)
""") + table(r"""
{% macro m(a) %}#{{ a }}{{ kwargs }}{% endmacro %}{{ m(s, **d) | trim }}
{% set a | upper %}#{{ s }}{% endset %}{{ a }} ;; {% filter trim %}{{ s }}#{% endfilter %}
{% macro m() %}#{{ caller() }}{% endmacro %}{% call m() %}{{ s }}{% endcall %}
{% set z = namespace(a='#') %}{% for c in s %}{% set z.a = z.a + c + z.a %}{% endfor %}{{ z.a }}
""")
