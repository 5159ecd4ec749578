foreach(topic containers settings types)
  meshten_test_program(test_base_${topic} test_${topic}.c)
  meshten_test(base.${topic} COMMAND test_base_${topic})
endforeach()
