#include "../poplar_double.hpp"
