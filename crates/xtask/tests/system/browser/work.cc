// work ROUNDS: spends three parts of its time in `sift` and one in `tidy`. With 0 ROUNDS it goes on until the
// file `stop` appears, and while there is a file `later`, it runs only `afterwards`.
#include <cstdlib>
#include <map>
#include <string>
#include <unistd.h>
#include <vector>

#define APART __attribute__((noinline, noclone))
#define SPIN(times) for (long step = 0; step < (times); step++) total = total * 3 + step

static volatile long total;

namespace warehouse::inventory {
template <typename Shelves> struct Ledger {
	APART static void sift()
	{
		SPIN(3000000); // the hot line
	}
};
}

APART void tidy() { SPIN(1000000); }
APART void afterwards() { SPIN(4000001); }

APART void round_trip()
{
	warehouse::inventory::Ledger<std::map<std::string, std::vector<int>>>::sift();
	tidy();
}

int main(int, char **words)
{
	for (long left = atol(words[1]); --left != 0;) {
		(access("later", F_OK) == 0 ? afterwards : round_trip)();
		// Last, so that there are samples however early the file appears.
		if (access("stop", F_OK) == 0)
			break;
	}
}
